"""Pixel accuracy and IoU over a split, in percent, with standard errors."""

from collections.abc import Sequence
import warnings

import numpy as np

_RESAMPLES = 500


def count(predicted: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
  """Returns each class's right, predicted and true pixels, [3, C].

  A negative true id is not scored. A negative prediction is wrong.
  """
  predicted, true = predicted[true >= 0], true[true >= 0]
  parts = (true[predicted == true], predicted[predicted >= 0], true)
  return np.stack([np.bincount(part, minlength=classes) for part in parts])


def class_iou(totals: np.ndarray) -> np.ndarray:
  """Maps counts [..., 3, C] to [..., C]; NaN where there is neither kind."""
  right, predicted, true = np.moveaxis(totals, -2, 0)
  with np.errstate(invalid="ignore"):
    return 100 * right / (predicted + true - right)


def _scores(totals: np.ndarray, unseen: Sequence[int]) -> dict[str, np.ndarray]:
  iou, pixels = class_iou(totals), totals.sum(-1)
  scores = {
    "pacc": 100 * pixels[..., 0] / pixels[..., 2],
    "miou": np.nanmean(iou, -1),
    "miou_seen": np.nanmean(np.delete(iou, list(unseen), -1), -1),
    "miou_unseen": np.nanmean(iou[..., list(unseen)], -1),
  }
  s, u = scores["miou_seen"], scores["miou_unseen"]
  return scores | {"hiou": 2 * s * u / np.maximum(s + u, 1e-12)}


def summarise(counts: np.ndarray, unseen: Sequence[int]) -> dict[str, float]:
  """Scores images' counts [I, 3, C], leaving out what no class defines."""
  images, totals = len(counts), counts.sum(0)
  draws = np.random.default_rng(0).multinomial(
    images, np.full(images, 1 / images), _RESAMPLES
  )
  scores = {}
  with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
    resampled = _scores(np.tensordot(draws.astype(float), counts, 1), unseen)
    for name, value in _scores(totals, unseen).items():
      if np.isfinite(value):
        scores[name] = float(value)
        scores[f"{name}_se"] = float(np.nanstd(resampled[name]))
  # What the best answer of one class everywhere would score.
  scores["constant_pacc"] = float(100 * totals[2].max() / totals[2].sum())
  return scores | {"images": images}
