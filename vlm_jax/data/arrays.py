"""Lets a predictor take pictures and videos that are in memory.

Each becomes a lossless temporary file, so it is read just as a file is.
"""

from collections.abc import Callable, Iterable, Iterator
import contextlib
import functools
import numbers
import os
import pathlib
import tempfile
from typing import Any

import numpy as np
from PIL import Image

from vlm_jax import errors
from vlm_jax.data import image
from vlm_jax.data import text
from vlm_jax.data import video

type Name = str | int  # A path as it was given, or a place in the batch.
type Files = Iterator[tuple[list[Name], list[pathlib.Path]]]

_RATES = 0.01, 1000


def _check_size(height: int, width: int, most: int) -> None:
  if not 0 < height * width <= most:
    raise ValueError(f"it is {width}x{height}; give 1 to {most:,} pixels")


def _rgb(item: Any, axes: str, most: int) -> np.ndarray:
  array = np.asarray(item)
  if array.ndim != len(axes) + 1 or array.shape[-1] != 3 or not len(array):
    raise ValueError(
      f"it has shape {list(array.shape)}; give a path, or an RGB array "
      f"[{', '.join(axes)}, 3]"
    )
  if array.dtype != np.uint8:
    raise ValueError(f"it holds {array.dtype}; give uint8, from 0 to 255")
  _check_size(array.shape[-3], array.shape[-2], most)
  return array


def _save_image(item: Any, path: pathlib.Path) -> None:
  if isinstance(item, Image.Image):
    _check_size(item.height, item.width, image.MAX_PIXELS)
    item = image.as_shown(item.copy())
  path.write_bytes(image.png(_rgb(item, "HW", image.MAX_PIXELS)))


def _save_video(fps: Any, item: Any, path: pathlib.Path) -> None:
  frames, (low, high) = _rgb(item, "THW", video.MAX_PIXELS), _RATES
  if not (isinstance(fps, numbers.Real) and low <= float(fps) <= high):
    raise ValueError(f"give its frame rate as fps=, from {low} to {high}")
  video.write_lossless(path, frames, float(fps))


@contextlib.contextmanager
def _files(
  inputs: Any, rank: int, save: Callable[[Any, pathlib.Path], None]
) -> Files:
  if hasattr(inputs, "shape"):  # An array of paths is a batch too.
    alone = len(inputs.shape) not in (1, rank + 1)
  else:
    alone = isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
  names: list[Name] = []
  paths = []
  with contextlib.ExitStack() as stack:
    for place, item in enumerate([inputs] if alone else inputs):
      if isinstance(item, str | os.PathLike):
        names.append(os.fspath(item))
        paths.append(pathlib.Path(item))
        continue
      folder = stack.enter_context(tempfile.TemporaryDirectory())
      names.append(place)
      paths.append(pathlib.Path(folder, f"input_{place}"))
      with text.at(f"Input {place}"):
        save(item, paths[-1])
    yield names, paths


@contextlib.contextmanager
def images(inputs: Any) -> Files:
  """Gives names and files for paths, PIL images or RGB arrays [H, W, 3]."""
  with _files(inputs, 3, _save_image) as found:
    yield found


@contextlib.contextmanager
def videos(inputs: Any, fps: float | None) -> Files:
  """Gives names and files for paths or RGB arrays [T, H, W, 3]."""
  with _files(inputs, 4, functools.partial(_save_video, fps)) as (names, paths):
    if fps is not None and all(isinstance(name, str) for name in names):
      raise errors.UserError("fps is for arrays; a file has its own times.")
    yield names, paths
