"""Batches for training and for inference."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
import itertools
import operator
import os
from typing import Any

import jax
import numpy as np

from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.reporting import progress

_READERS = min(os.cpu_count() or 1, 8)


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


def training_batches(
  examples: Any, batch_size: int, steps: range, rows: np.ndarray
) -> Any:
  """Returns an iterator over some rows of the batches of a grain dataset.

  A batch depends only on its step, so a run resumes by indexing, at no cost.
  """
  import grain  # Slow to import, and prediction does not need it.

  def read(step: int) -> Any:
    return stack(examples[step * batch_size + row] for row in rows.tolist())

  batches = grain.MapDataset.range(steps.start, steps.stop).map(read)
  options = grain.ReadOptions(_READERS, prefetch_buffer_size=2 * _READERS)
  return iter(batches.to_iter_dataset(options))


def ahead[T, U](read: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
  """Maps in order, with threads that stay a few items ahead."""
  with futures.ThreadPoolExecutor(_READERS) as pool:
    started: collections.deque[futures.Future] = collections.deque()
    for item in items:
      started.append(pool.submit(read, item))
      if len(started) > 2 * _READERS:
        yield started.popleft().result()
    yield from (job.result() for job in started)


def read_all[T, U](
  read: Callable[[T], U], items: Sequence[T], title: str
) -> list[U]:
  """Maps in order, with every process's threads reading a share."""
  results = processes.spread(lambda own: ahead(read, own), items)
  return list(progress.bar(results, title, total=len(items)))


def map_together[T](
  run: Callable[[Any], Any],
  collate: Callable[[list[T]], Any],
  items: Sequence[T],
) -> list[Any]:
  """Returns each item's result, from one batch over this process's devices."""
  mesh = sharding.local_mesh()
  each = -(-len(items) // mesh.size)
  return [result for _, result in map_batched(run, collate, items, mesh, each)]


def map_batched[T](
  run: Callable[[Any], Any],
  collate: Callable[[list[T]], Any],
  items: Iterable[T],
  mesh: jax.sharding.Mesh,
  per_device: int = 0,
  *,
  generates: bool = False,
) -> Iterator[tuple[T, Any]]:
  """Yields each item once, in order, with its part of a batched result.

  Args:
    run: Maps a batch on the mesh to a tree of arrays with a batch axis.
    collate: Makes a host batch of items.
    items: Any number. A short batch is filled with copies, whose results are
      discarded.
    mesh: The devices.
    per_device: If given, the size of every batch on each, the last included.
    generates: Whether `run` reads all its weights for each token, so that even
      a CPU gains from a batch.
  """
  shards = sharding.batch_shards(mesh)
  most = 8 if generates else 1 if jax.default_backend() == "cpu" else 4
  size = shards * (per_device or most)
  items = iter(items)
  while group := list(itertools.islice(items, size)):
    each = per_device or 1 << ((len(group) - 1) // shards).bit_length()
    batch = collate(group + group[-1:] * (each * shards - len(group)))
    with jax.set_mesh(mesh):
      results = run(sharding.put_batch(mesh, batch))
    parts = unstack(sharding.to_host(results), len(group))
    yield from zip(group, parts, strict=True)
