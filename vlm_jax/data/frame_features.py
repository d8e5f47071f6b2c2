"""Runs a frozen image tower over a video's frames."""

import collections
from collections.abc import Callable, Iterable, Iterator
import functools
import itertools
import pathlib
from typing import Any

import jax
import numpy as np

from vlm_jax.data import feature_cache
from vlm_jax.data import frozen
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
    self._tower = frozen.Encoder(encode, params, frozen.images_per_device(size))
    self._key = (self._tower.digest, size, settings) if cached else None
    self._size = size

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
      return self._tower(itertools.islice(frames, len(times)))

    for group in groups:
      times = [round(float(time), 4) for time in group]
      if self._key is None or not path.is_file():
        yield compute(times)
      else:
        key = (self._key, times)
        yield feature_cache.fetch(path, key, functools.partial(compute, times))
