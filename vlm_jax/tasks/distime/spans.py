"""Arithmetic on spans [..., 2], in NumPy or, given `xp=jnp`, in JAX."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Span = tuple[float, float]


def intersection(a: Any, b: Any, xp: Any = np) -> Any:
  a, b = xp.asarray(a), xp.asarray(b)
  end = xp.minimum(a[..., 1], b[..., 1])
  return xp.maximum(end - xp.maximum(a[..., 0], b[..., 0]), 0)


def iou(a: Any, b: Any, xp: Any = np) -> Any:
  """Intersection over union; 0 if either span is reversed or has no length."""
  a, b = xp.asarray(a), xp.asarray(b)
  both = intersection(a, b, xp)
  union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - both
  return both / xp.maximum(union, 1e-6)


def pairwise_iou(a: Any, b: Any) -> np.ndarray:
  """Returns [len(a), len(b)] for two lists of spans, which may be empty."""
  return iou(np.reshape(a, (-1, 1, 2)), np.reshape(b, (1, -1, 2)))


def joined(spans: Iterable[Span]) -> list[Span]:
  """Sorts spans, and merges those that touch."""
  merged: list[Span] = []
  for start, end in sorted(spans):
    if merged and start <= merged[-1][1] + 1e-6:
      start, earlier_end = merged.pop()
      end = max(end, earlier_end)
    merged.append((start, end))
  return merged
