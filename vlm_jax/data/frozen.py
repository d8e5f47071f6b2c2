"""Runs frozen weights over many inputs, on this process's devices."""

from collections.abc import Callable, Iterable, Iterator
import functools
import itertools
from typing import Any

import jax
import numpy as np

from vlm_jax import sharding
from vlm_jax.data import feature_cache
from vlm_jax.layers import precision


def images_per_device(size: int) -> int:
  """Returns a batch size; a CPU is fastest on what stays in its cache."""
  pixels = 2**17 if precision.resolve("auto") == "float32" else 2**18
  count = max(pixels // size**2, 1) if jax.default_backend() == "cpu" else 16
  return min(1 << count.bit_length() - 1, 16)


def _ones(encode: Callable, *args: Any) -> np.ndarray:
  result = jax.eval_shape(encode, *args)
  return np.ones(result.shape, result.dtype)


class Encoder:
  """A function of frozen weights and a batch, compiled for one batch size.

  Given the weights' shapes alone, as in a dry run, it returns ones.
  """

  def __init__(
    self,
    encode: Callable[[Any, jax.Array], Any],
    params: Any,
    per_device: int,
  ) -> None:
    self._mesh = sharding.local_mesh()
    self._encode: Callable = jax.jit(encode)
    self._chunk = per_device * self._mesh.size
    if isinstance(jax.tree.leaves(params)[0], jax.ShapeDtypeStruct):
      self._params = jax.tree.map(lambda x: x.update(sharding=None), params)
      self._encode, self.digest = functools.partial(_ones, encode), "shapes"
    else:
      self._params = jax.device_put(
        sharding.to_host(params), sharding.replicated(self._mesh)
      )

  @functools.cached_property
  def digest(self) -> str:
    """A fingerprint of the weights."""
    return feature_cache.digest(sharding.to_host(self._params))

  def _chunks(self, items: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Reads the next chunk while the last one runs."""
    running, count = None, 0
    while chunk := list(itertools.islice(items, self._chunk)):
      filled = np.stack(chunk + chunk[-1:] * (self._chunk - len(chunk)))
      with jax.set_mesh(self._mesh):
        batch = sharding.put_batch(self._mesh, filled)
        started = self._encode(self._params, batch)
      if running is not None:
        yield np.asarray(running)
      running, count = started, len(chunk)
    yield np.asarray(running)[:count]

  def __call__(self, items: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the stacked results of one item or more."""
    return np.concatenate(list(self._chunks(iter(items))))
