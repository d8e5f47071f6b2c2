"""Draws clips, a template's marginals, and accuracy against cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import figure
import numpy as np

from vlm_jax.data import image
from vlm_jax.reporting import report
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import strategies

_STRIP_FRAMES, _STRIP_SIDE = 8, 128


def strip(clip: np.ndarray) -> bytes:
  """Lays some frames of a clip side by side."""
  frames = clip[:: -(-len(clip) // _STRIP_FRAMES)]
  size = (_STRIP_SIDE, _STRIP_SIDE)
  return image.png(np.hstack([image.resized(f, size) for f in frames]))


def marginals(chances: np.ndarray, best: strategies.Strategy = ()) -> bytes:
  """Draws a line for each kind of unit, and a star on those of a strategy."""
  drawing = figure.Figure((11, 3.2), layout="constrained")
  axes: Any = drawing.subplots()
  places = np.arange(1, len(chances) + 1)
  for kind, column in zip(posterior.KINDS, chances.T, strict=True):
    if column.any():
      axes.plot(places, column, ".-", label=kind)
  if best:
    kinds = [posterior.KINDS.index(choice.kind) for choice in best]
    heights = chances[places - 1, kinds]
    axes.plot(places, heights, "k*", markersize=11, label="best strategy")
  axes.set(xlabel="layer", ylabel="chance", ylim=(-0.04, 1.04))
  axes.locator_params(axis="x", integer=True)
  axes.spines[["top", "right"]].set_visible(False)
  drawing.legend(loc="outside right center", frameon=False)
  return report.png(drawing)


def accuracy_by_cost(rows: Sequence[Mapping[str, Any]]) -> bytes:
  """Draws the ranked strategies; the best and the uniform ones have names."""
  drawing = figure.Figure((11, 3.6), layout="constrained")
  axes: Any = drawing.subplots()
  costs, scores = ([row[key] for row in rows] for key in ("gflops", "top1"))
  axes.plot(costs, scores, ".", color="0.6", label="sampled")
  by_name = {row["name"]: row for row in rows}
  named = [(f"all {name}", "o", by_name[name]) for name in strategies.UNIFORM]
  for label, marker, row in [*named, ("best", "k*", rows[0])]:
    reach = np.abs(np.vstack(row["top1_interval"]) - row["top1"])
    axes.errorbar(
      row["gflops"], row["top1"], reach, fmt=marker, markersize=9, label=label
    )
  axes.set(xlabel="GFLOPs a clip", ylabel="top-1, ranking split", ylim=(0, 104))
  axes.spines[["top", "right"]].set_visible(False)
  drawing.legend(loc="outside right center", frameon=False)
  return report.png(drawing)
