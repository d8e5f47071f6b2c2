"""The papers' augmentation: scale, crop, flip and colour."""

import numpy as np
from PIL import Image

from vlm_jax.data import image
from vlm_jax.tasks.segmentation import windows

_CROP_ATTEMPTS = 10
_MAX_SHARE = 0.75


def _varied(labels: np.ndarray) -> bool:
  counts = np.bincount(labels[labels >= 0], minlength=1)
  return bool(counts.max() < _MAX_SHARE * counts.sum())


def _recoloured(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  def maybe(low: float, high: float, neutral: float) -> float:
    return rng.uniform(low, high) if rng.random() < 0.5 else neutral

  def mapped(x: np.ndarray, scale: float, shift: float = 0.0) -> np.ndarray:
    return np.clip(np.arange(256) * scale + shift, 0, 255).astype(np.uint8)[x]

  contrasts = rng.permutation([maybe(0.5, 1.5, 1), 1])
  picture = mapped(mapped(picture, 1, maybe(-32, 32, 0)), contrasts[0])
  saturation, turn = maybe(0.5, 1.5, 1), maybe(-0.1, 0.1, 0)
  if (saturation, turn) != (1, 0):
    hsv = np.array(Image.fromarray(picture).convert("HSV"))
    hsv[..., 0] += np.uint8(round(256 * turn) % 256)
    hsv[..., 1] = mapped(hsv[..., 1], saturation)
    changed = Image.frombytes("HSV", hsv.shape[1::-1], hsv.tobytes())
    picture = np.asarray(changed.convert("RGB"))
  return mapped(picture, contrasts[1])


def crop(
  path: image.Path,
  labels: np.ndarray,
  short_side: int,
  side: int,
  rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
  """Returns a random view of an image and its labels, at most `side` a side."""
  size = windows.fitted(labels.shape, short_side * rng.uniform(0.5, 2))
  labels = image.nearest(labels, size)
  for _ in range(_CROP_ATTEMPTS + 1):
    top, left = (rng.integers(max(length - side, 0) + 1) for length in size)
    box = np.s_[top : top + side, left : left + side]
    if _varied(labels[box]):
      break
  flip = np.s_[:, :: rng.choice([1, -1])]
  return _recoloured(image.read(path, size)[box][flip], rng), labels[box][flip]
