"""Draws masks over images, and each class's IoU."""

from collections.abc import Mapping, Sequence
import pathlib

from matplotlib import figure
from matplotlib import patches
import numpy as np

from vlm_jax.data import image
from vlm_jax.reporting import report
from vlm_jax.tasks.segmentation import colours

_LEGEND_ENTRIES = 16
_OPACITY = 0.6


def _label(name: str) -> str:
  # A pair of dollar signs would start a formula.
  return name[:32].replace("$", r"\$")


def overlays(
  path: pathlib.Path,
  masks: Mapping[str, np.ndarray | None],
  names: Sequence[str],
  longest: int,
) -> bytes:
  """Draws a titled panel for each mask, with a legend of the largest classes.

  Args:
    path: The image.
    masks: Class ids, negative where there is none. None shows the image alone.
    names: Of the classes.
    longest: The long side of a panel, in pixels.
  """
  shape = np.array(image.shape(path))
  height, width = np.maximum(shape * longest // shape.max(), 1).tolist()
  picture = image.read(path, (height, width))
  small = {
    title: image.nearest(mask, (height, width))
    for title, mask in masks.items()
    if mask is not None
  }
  pixels = np.concatenate([mask[mask >= 0] for mask in small.values()])
  areas = np.bincount(pixels, minlength=len(names))
  order = np.argsort(-areas)
  # By area and not by id, so that the legend's colours are far apart.
  palette = colours.palette(len(names))[np.argsort(order)]
  drawing = figure.Figure(
    (len(masks) * width / 100 + 2.4, max(height / 100 + 0.3, 3.6)),
    layout="constrained",
  )
  panels = drawing.subplots(1, len(masks), squeeze=False)[0]
  for axes, title in zip(panels, masks, strict=True):
    shown = picture.copy()
    if (mask := small.get(title)) is not None:
      ids = mask[mask >= 0]
      grey = picture[mask >= 0].mean(-1, keepdims=True)
      shown[mask >= 0] = _OPACITY * palette[ids] + (1 - _OPACITY) * grey
    axes.imshow(shown)
    axes.set_title(title)
    axes.set_axis_off()
  largest = [i for i in order[:_LEGEND_ENTRIES].tolist() if areas[i]]
  drawing.legend(
    [patches.Patch(color=tuple(palette[i] / 255)) for i in largest],
    [_label(names[i]) for i in largest],
    loc="outside right center",
    frameon=False,
  )
  return report.png(drawing)


def class_iou(
  names: Sequence[str], iou: np.ndarray, unseen: Sequence[int]
) -> bytes:
  """Draws a bar for each class that was present or predicted, best first."""
  order = [i for i in np.argsort(-iou) if np.isfinite(iou[i])]
  columns = np.array_split(order, min(-(-len(order) // 12), 3))
  drawing = figure.Figure(
    (11, 0.2 * len(columns[0]) + 0.8), layout="constrained"
  )
  panels = drawing.subplots(1, len(columns), squeeze=False)[0]
  for axes, ids in zip(panels, columns, strict=True):
    kinds = ["C1" if i in unseen else "C0" for i in ids]
    bars = axes.barh(range(len(ids)), iou[ids], color=kinds)
    axes.bar_label(bars, fmt="%.0f", padding=2)
    axes.set_yticks(range(len(ids)), [_label(names[i]) for i in ids])
    axes.set(xlim=(0, 108), ylim=(len(columns[0]) - 0.4, -0.6), xlabel="IoU")
    axes.spines[["top", "right"]].set_visible(False)
  return report.png(drawing)
