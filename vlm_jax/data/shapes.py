"""The named shapes and the backdrop that built-in datasets draw."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from PIL import ImageDraw


def _round(radii: Sequence[float], turn: float = 0.0) -> np.ndarray:
  """Returns points at these radii, evenly around a circle from the top."""
  angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + turn)
  return np.stack([np.sin(angles), -np.cos(angles)], -1) * np.c_[radii]


def _heart() -> np.ndarray:
  t = np.linspace(0, 2 * np.pi, 48)
  height = (
    13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
  )
  return np.stack([np.sin(t) ** 3, -height / 16], -1)


_ARM = np.array([[-0.33, -0.33], [-0.33, -1], [0.33, -1]])
_QUARTER = np.array([[0, 1], [-1, 0]])
_CROSS = np.concatenate(
  [_ARM @ np.linalg.matrix_power(_QUARTER, i) for i in range(4)]
)
_ARROW = np.array(
  [[-1, -0.3], [0, -0.3], [0, -0.8], [1, 0], [0, 0.8], [0, 0.3], [-1, 0.3]]
)

# Each object's colour and outline.
OBJECTS = {
  "a red circle": ((225, 35, 35), _round([0.9] * 32)),
  "a blue square": ((40, 90, 240), _round([1.1] * 4, 1 / 8)),
  "a green triangle": ((40, 195, 60), _round([1.15] * 3)),
  "a yellow star": ((250, 225, 40), _round([1.15, 0.48] * 5)),
  "a purple diamond": ((150, 60, 215), _round([1.15, 0.75] * 2)),
  "a white cross": ((245, 245, 245), _CROSS),
  "a pink heart": ((255, 130, 190), _heart()),
  "an orange arrow": ((250, 140, 20), _ARROW),
}


def backdrop(width: int, height: int, rng: np.random.Generator) -> Image.Image:
  shade = rng.integers(25, 70) + rng.integers(-8, 9, 3)
  image = Image.new("RGB", (width, height), tuple(shade.tolist()))
  draw = ImageDraw.Draw(image)
  for _ in range(6):
    ends = (rng.random((2, 2)) * (width, height)).ravel().tolist()
    draw.line(ends, tuple((shade + rng.integers(8, 30)).tolist()), 3)
  return image
