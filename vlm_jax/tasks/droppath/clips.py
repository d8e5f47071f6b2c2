"""Cuts clips from a video file or a folder of frames."""

from collections.abc import Sequence
import contextlib
import dataclasses
import pathlib
import re
from typing import Any
import zipfile

import numpy as np

from vlm_jax import errors
from vlm_jax.data import image
from vlm_jax.data import packed
from vlm_jax.data import video

ARCHIVE = "RGB_frames.zip"
_MAX_ASPECT = 8
_GREY = 115  # Near the level that the network reads as zero.


def _natural(name: str) -> list:
  """Orders frame_2 before frame_10."""
  parts = re.split(r"([0-9]+)", name.casefold())
  return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _frames(folder: pathlib.Path, stack: contextlib.ExitStack) -> list[Any]:
  found: Any = folder.iterdir()
  if (folder / ARCHIVE).is_file():
    try:
      file = stack.enter_context(packed.open_file(folder / ARCHIVE))
      archive = stack.enter_context(zipfile.ZipFile(file))
    except zipfile.BadZipFile as error:
      raise errors.UserError(f"{folder / ARCHIVE} is damaged.") from error
    found = (zipfile.Path(archive, name) for name in archive.namelist())
  frames = [
    path
    for path in found
    if path.name[:1] != "." and path.suffix.lower() in image.SUFFIXES
  ]
  if not frames:
    raise errors.UserError(f"{folder} holds no frames.")
  return sorted(frames, key=lambda path: _natural(path.name))


@dataclasses.dataclass(frozen=True)
class Source:
  """A video, as frames numbered from 0."""

  path: pathlib.Path
  length: int
  shape: tuple[int, int]  # The height and width, as shown.
  fps: float = 0.0  # Of the numbering. A folder has none.

  def read(self, numbers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns RGB [*numbers.shape, H, W, 3], decoding each frame once."""
    if self.fps:
      times = (numbers.ravel() + 0.5) / self.fps
      frames = video.read_frames(self.path, times, size[::-1])
      return frames.reshape(*numbers.shape, *size, 3)
    unique, order = np.unique(numbers, return_inverse=True)
    with contextlib.ExitStack() as stack:
      paths = _frames(self.path, stack)
      return np.stack([image.read(paths[i], size) for i in unique])[order]


def probe(path: pathlib.Path, fps: float) -> Source:
  """Measures a video; a file is sampled at `fps`, or with 0 at its own."""
  if path.is_dir():
    with contextlib.ExitStack() as stack:
      frames = _frames(path, stack)
      return Source(path, len(frames), image.shape(frames[0]))
  info = video.probe(path)
  fps = fps or info.fps
  shape = info.height, max(round(info.height * info.aspect), 1)
  return Source(path, max(round(info.duration * fps), 1), shape, fps)


@dataclasses.dataclass(frozen=True)
class Cutter:
  """How clips are sampled and sized."""

  frames: int
  stride: int
  size: int  # The side of an evaluation clip.
  keep_aspect: bool  # Whether to crop a square, and not squeeze into one.
  scene: bool = True  # Whether a clip keeps its mean frame.

  @property
  def shape(self) -> tuple[int, ...]:
    return self.frames, self.size, self.size, 3

  def _last_start(self, source: Source) -> int:
    return max(source.length - (self.frames - 1) * self.stride - 1, 0)

  def _read(self, source: Source, starts: Any, side: int) -> np.ndarray:
    """Returns clips with this short side. A short video's end repeats."""
    numbers = np.add.outer(starts, self.stride * np.arange(self.frames))
    size = np.array([side, side])
    if self.keep_aspect:
      ratios = np.divide(source.shape, min(source.shape))
      size = np.round(side * np.minimum(ratios, _MAX_ASPECT)).astype(int)
    height, width = size.tolist()
    clips = source.read(np.minimum(numbers, source.length - 1), (height, width))
    if self.scene:
      return clips
    shift = _GREY - clips.sum(-4, np.int32, keepdims=True) // self.frames
    return np.clip(clips + shift, 0, 255).astype(np.uint8)

  def evenly(self, source: Source, count: int) -> np.ndarray:
    """Returns centre crops [count, T, S, S, 3], from the start to the end."""
    last = self._last_start(source)
    starts = np.linspace(0, last, count) if count > 1 else [last / 2]
    clips = self._read(source, np.round(starts).astype(int), self.size)
    top, left = ((side - self.size) // 2 for side in clips.shape[2:4])
    return clips[:, :, top : top + self.size, left : left + self.size]

  def at_random(
    self,
    source: Source,
    rng: np.random.Generator,
    crop: float,
    scales: Sequence[float],
    flip: bool,
  ) -> np.ndarray:
    """Returns a clip for training, whose side is `crop` times the size."""
    start = rng.integers(self._last_start(source) + 1)
    clip = self._read(source, start, round(self.size * rng.choice(scales)))
    side = round(self.size * crop)
    top, left = rng.integers(np.array(clip.shape[1:3]) - side + 1)
    clip = clip[:, top : top + side, left : left + side]
    return clip[:, :, ::-1] if flip and rng.random() < 0.5 else clip
