"""Batches for training and for inference."""

from collections.abc import Callable, Iterable, Iterator
import itertools
import operator
from typing import Any, TypeVar

import jax
import numpy as np

from vlm_jax import sharding

T = TypeVar("T")


def stack(examples: Iterable[Any]) -> Any:
  """Stacks trees of host arrays along a new first axis."""
  return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def unstack(tree: Any, count: int) -> list[Any]:
  """Returns the first `count` items along the first axis of a tree."""
  return [jax.tree.map(operator.itemgetter(i), tree) for i in range(count)]


def bucket(length: int, smallest: int) -> int:
  """Rounds a length up, to one of four sizes for each doubling."""
  unit = max(smallest, 1 << max(length.bit_length() - 3, 0))
  return -(-length // unit) * unit


def training_batches(examples: Any, batch_size: int, step: int) -> Any:
  """Returns an iterator over the batches of a grain dataset from a step on.

  A batch depends only on its step, so a run resumes by indexing, at no cost.
  """
  import grain  # Slow to import, and prediction does not need it.

  batches = examples.batch(batch_size, batch_fn=stack)[step:]
  options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
  return iter(batches.to_iter_dataset(options))


def map_batched(
  run: Callable[[Any], Any],
  collate: Callable[[list[T]], Any],
  items: Iterable[T],
  mesh: jax.sharding.Mesh,
) -> Iterator[tuple[T, Any]]:
  """Yields each item once, in order, with its part of a batched result.

  Args:
    run: Maps a batch on the mesh to a tree of arrays with a batch axis.
    collate: Makes a host batch of items.
    items: Any number. A short batch is filled with copies, whose results are
      discarded.
    mesh: The devices.
  """
  shards = sharding.batch_shards(mesh)
  size = shards * (1 if jax.default_backend() == "cpu" else 4)
  items = iter(items)
  while group := list(itertools.islice(items, size)):
    batch = collate(group + group[-1:] * (-len(group) % shards))
    with jax.set_mesh(mesh):
      results = run(sharding.put_batch(mesh, batch))
    parts = unstack(sharding.to_host(results), len(group))
    yield from zip(group, parts, strict=True)
