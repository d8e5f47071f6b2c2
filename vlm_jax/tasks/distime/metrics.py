"""Scores for spans, in percent. References are used as they are given."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vlm_jax.tasks.distime import spans as spans_lib

Spans = Sequence[Any]  # Each a start and an end; anything after is ignored.

_MAP_THRESHOLDS = np.round(np.linspace(0.5, 0.95, 10), 2)
_MAP_DEPTH = 10  # Spans for each query, as QVHighlights counts them.


def _bounds(spans: Spans) -> np.ndarray:
  return np.reshape([span[:2] for span in spans], (-1, 2)).astype(float)


def first_iou(predicted: Spans, references: Spans) -> float:
  """Returns the first span's IoU with its best reference; 0 with no span."""
  overlaps = spans_lib.pairwise_iou(_bounds(predicted[:1]), references)
  return float(overlaps.max(initial=0))


def average_precision(predicted: Spans, references: Spans) -> np.ndarray:
  """Returns one query's AP at each IoU threshold of the mAP."""
  overlaps = spans_lib.pairwise_iou(_bounds(predicted[:_MAP_DEPTH]), references)
  levels = np.arange(len(_MAP_THRESHOLDS))
  unused = np.ones((len(levels), len(references)), bool)
  hits = np.zeros((len(levels), len(overlaps)))
  for rank, row in enumerate(overlaps):
    offered = np.where(unused, row, -1)
    hit = offered.max(axis=1) >= _MAP_THRESHOLDS
    unused[levels[hit], offered.argmax(axis=1)[hit]] = False
    hits[:, rank] = hit
  precision = hits.cumsum(axis=1) / np.arange(1, len(overlaps) + 1)
  envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
  return (envelope * hits).sum(axis=1) / len(references)


def standard_error(
  values: Sequence[float], groups: Sequence[Hashable]
) -> float:
  """Of the mean, where values in one group (a video) are not independent."""
  totals: dict[Hashable, float] = {}
  for group, residual in zip(
    groups, np.subtract(values, np.mean(values)), strict=True
  ):
    totals[group] = totals.get(group, 0) + residual
  count = len(totals)
  spread = (
    sum(total**2 for total in totals.values()) * count / max(count - 1, 1)
  )
  return float(np.sqrt(spread) / len(values))


def _shares(name: str, values: np.ndarray, *levels: float) -> dict[str, float]:
  return {f"{name}@{m}": 100 * float(np.mean(values >= m)) for m in levels}


def retrieval(
  predicted: Sequence[Spans],
  references: Sequence[Spans],
  videos: Sequence[Hashable],
) -> dict[str, float]:
  """Scores ranked spans for each query: mIoU, R@1 and mAP."""
  pairs = list(zip(predicted, references, strict=True))
  ious = np.array([first_iou(*pair) for pair in pairs])
  precisions = 100 * np.mean(
    [average_precision(*pair) for pair in pairs], axis=0
  )
  scores = {"miou": 100 * float(ious.mean())}
  if len(set(videos)) > 1:
    scores["miou_se"] = 100 * standard_error(ious.tolist(), videos)
  return scores | {
    **_shares("r1", ious, 0.3, 0.5, 0.7),
    "map": float(precisions.mean()),
    "map@0.5": float(precisions[0]),
    "map@0.75": float(precisions[5]),
    "queries": len(pairs),
  }


def best_constant_miou(
  references: Sequence[Spans], durations: Sequence[float]
) -> float:
  """Returns the mIoU of the best single span, in fractions of the duration."""
  guesses = np.stack(np.triu_indices(51, 1), axis=-1) / 50
  totals = np.zeros(len(guesses))
  for spans, duration in zip(references, durations, strict=True):
    totals += spans_lib.pairwise_iou(guesses * duration, spans).max(axis=1)
  return 100 * float(totals.max()) / len(references)


def _iop(predicted: Spans, references: Spans) -> float:
  """Returns the share of the first span that is inside its best reference."""
  if not len(predicted):
    return 0.0
  start, end = predicted[0][:2]
  if start == end:
    return float(any(low <= start <= high for low, high in references))
  inside = spans_lib.intersection(np.array([start, end]), references)
  return float(inside.max() / abs(end - start))


def grounded_answers(
  predicted: Sequence[Spans],
  references: Sequence[Spans],
  right: Sequence[bool] | None,
) -> dict[str, float]:
  """Scores evidence for questions and, if given, which answers were right."""
  pairs = list(zip(predicted, references, strict=True))
  iops = np.array([_iop(*pair) for pair in pairs])
  ious = np.array([first_iou(*pair) for pair in pairs])
  scores = {}
  if right is not None:
    scores["acc_gqa"] = 100 * float(np.mean(np.logical_and(right, iops >= 0.5)))
    scores["accuracy"] = 100 * float(np.mean(right))
  return scores | {
    "miop": 100 * float(iops.mean()),
    **_shares("iop", iops, 0.3, 0.5),
    "miou": 100 * float(ious.mean()),
    **_shares("iou", ious, 0.3, 0.5),
    "questions": len(pairs),
  }
