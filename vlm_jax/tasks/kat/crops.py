"""The parts of a picture that look for entries."""

import dataclasses
import itertools

import numpy as np
from PIL import Image

_MAX_ASPECT = 4

Box = tuple[float, float, float, float]  # Left, top, right and bottom, 0 to 1.


def _bicubic(picture: np.ndarray, width: int, height: int) -> np.ndarray:
  resized = Image.fromarray(picture).resize(
    (width, height), Image.Resampling.BICUBIC
  )
  return np.asarray(resized)


@dataclasses.dataclass(frozen=True)
class Windows:
  """Squares that slide over a picture, which is first padded with black."""

  short_side: int = 384
  window: int = 256
  stride: int = 128
  whole: bool = False  # Whether the whole picture comes first.

  def size(self, shape: tuple[int, int]) -> tuple[int, int]:
    """Returns the height and width at which a picture is cut."""
    ratios = np.minimum(np.divide(shape, min(shape)), _MAX_ASPECT)
    height, width = (self.short_side * ratios + 1e-6).astype(int).tolist()
    return height, width

  def corners(self, shape: tuple[int, int]) -> list[tuple[int, ...]]:
    """Returns each window's top and left, which padding makes negative."""

    def starts(length: int) -> range:
      pad = length % self.window // 2
      return range(-pad, length + pad - self.window + 1, self.stride)

    return list(itertools.product(*map(starts, self.size(shape))))

  def boxes(self, shape: tuple[int, int]) -> list[Box]:
    height, width = self.size(shape)
    corners = np.array(self.corners(shape))[:, ::-1]
    ends = np.c_[corners, corners + self.window] / (
      width,
      height,
      width,
      height,
    )
    found = [(0.0, 0.0, 1.0, 1.0)] * self.whole
    return found + [tuple(box) for box in ends.clip(0, 1).round(3).tolist()]

  def cut(self, picture: np.ndarray, side: int) -> list[np.ndarray]:
    """Returns the crops of `boxes`, at the side that a tower reads."""
    shape, pad = picture.shape[:2], self.window
    resized = _bicubic(picture, *self.size(shape)[::-1])
    padded = np.pad(resized, ((pad, pad), (pad, pad), (0, 0)))
    parts = [
      padded[top + pad : top + 2 * pad, left + pad : left + 2 * pad]
      for top, left in self.corners(shape)
    ]
    return [
      _bicubic(part, side, side) for part in [resized] * self.whole + parts
    ]
