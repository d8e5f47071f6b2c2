"""Runs a frozen image tower over a video's frames."""

import collections
from collections.abc import Callable, Iterable, Iterator
import functools
import itertools
import pathlib
from typing import Any

import jax
import numpy as np

from vlm_jax import sharding
from vlm_jax.data import feature_cache
from vlm_jax.data import video


class FrameFeatures:
  """Decodes and encodes frames on this process's devices, through the cache."""

  def __init__(
    self,
    encode: Callable[[Any, jax.Array], jax.Array],
    params: Any,
    *,
    size: int,
    settings: Any,
    cached: bool = True,
  ) -> None:
    """Prepares the tower.

    Args:
      encode: Maps the parameters and RGB frames [T, size, size, 3] to [T, ...].
      params: The frozen weights.
      size: The side that frames are resized to.
      settings: All else that `encode` depends on, with a complete `repr`.
      cached: Whether to keep features on disk.
    """
    self._mesh = sharding.make_mesh(devices=jax.local_devices())
    host = sharding.to_host(params)
    self._key = (feature_cache.digest(host), size, settings) if cached else None
    self._params = jax.device_put(host, sharding.replicated(self._mesh))
    self._encode = jax.jit(encode)
    self._size = size
    # A CPU is fastest on activations that stay in its cache.
    on_cpu = jax.default_backend() == "cpu"
    per_device = max(2**18 // size**2, 1) if on_cpu else 16
    self._chunk = min(1 << per_device.bit_length() - 1, 16) * self._mesh.size

  def __call__(
    self, path: pathlib.Path, groups: Iterable[Iterable[float]]
  ) -> Iterator[np.ndarray]:
    """Yields the features [T, ...] of each group of times.

    Times ascend within and across groups, so the file is opened at most once.
    """
    wanted: collections.deque[float] = collections.deque()
    frames = video.iter_frames(path, iter(wanted.popleft, None), self._size)

    def compute(times: list[float]) -> np.ndarray:
      wanted.extend(times)
      chunks = self._run(itertools.islice(frames, len(times)))
      return np.concatenate(list(chunks))[: len(times)]

    for group in groups:
      times = [round(float(time), 4) for time in group]
      if self._key is None or not path.is_file():
        yield compute(times)
      else:
        key = (self._key, times)
        yield feature_cache.fetch(path, key, functools.partial(compute, times))

  def _run(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Encodes chunks of one shape, decoding the next while the last runs."""
    running = None
    while chunk := list(itertools.islice(frames, self._chunk)):
      chunk += chunk[-1:] * (self._chunk - len(chunk))
      with jax.set_mesh(self._mesh):
        images = sharding.put_batch(self._mesh, np.stack(chunk))
        started = self._encode(self._params, images)
      if running is not None:
        yield np.asarray(running)
      running = started
    yield np.asarray(running)
