"""Top-1 and top-5 accuracy, in percent."""

import collections
from collections.abc import Sequence

import numpy as np

from vlm_jax.data import folders

_Z = 1.959964  # Leaves 2.5% of a normal distribution above it.


def interval(right: int, count: int) -> tuple[float, float]:
  """Returns Wilson's 95% interval, which has a width even at 0 and 100."""
  spread = _Z * (right * (count - right) / count + _Z**2 / 4) ** 0.5
  low, high = (right + _Z**2 / 2 + np.array([-spread, spread])) / (
    count + _Z**2
  )
  return 100 * max(float(low), 0), 100 * min(float(high), 1)


def summarise(
  ranked: Sequence[Sequence[str]], labels: Sequence[str]
) -> dict[str, float]:
  """Scores each video's class names, best first, against its true one."""
  true, scores = [*map(folders.fold, labels)], {}
  for k in (1, 5):
    hits = [
      label in map(folders.fold, names[:k])
      for names, label in zip(ranked, true, strict=True)
    ]
    scores[f"top{k}"] = 100 * float(np.mean(hits))
    scores[f"top{k}_se"] = 100 * float(np.std(hits)) / len(hits) ** 0.5
  commonest = max(collections.Counter(true).values())
  return scores | {
    "constant_top1": 100 * commonest / len(true),
    "videos": len(true),
  }
