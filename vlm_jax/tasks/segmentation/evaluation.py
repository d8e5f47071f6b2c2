"""Scores a model on the evaluation split, at each image's own size."""

import io
import json
from typing import Any
import zipfile

import numpy as np

from vlm_jax import processes
from vlm_jax.reporting import progress
from vlm_jax.tasks.segmentation import colours
from vlm_jax.tasks.segmentation import engine as engine_lib
from vlm_jax.tasks.segmentation import metrics
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation.datasets import records
from vlm_jax.training import protocol

_PICTURED = 12
_PANEL_PIXELS = 300


def _summary(scores: dict[str, float]) -> str:
  def score(name: str) -> str:
    return f"{scores[name]:.1f} ± {scores[f'{name}_se']:.1f}"

  images = progress.counted(scores["images"], "image")
  said = (
    f"Pixel accuracy is {score('pacc')} on {images}; one "
    f"class everywhere scores {scores['constant_pacc']:.1f}. mIoU is "
  )
  if "hiou" not in scores:
    return f"{said}{score('miou')}."
  return (
    f"{said}{score('miou_seen')} on seen classes and {score('miou_unseen')} on "
    f"unseen ones, and hIoU {score('hiou')}."
  )


def evaluate(
  engine: engine_lib.Engine, data: records.Dataset, *, cached: bool
) -> protocol.Evaluation:
  listed = names.Vocabulary(tuple(data.classes)).names
  pictured = {sample.name for sample in data.val[:_PICTURED]}

  def score(sample: records.Sample) -> tuple[np.ndarray, bytes, Any]:
    mask = engine.mask(sample.image, cached=cached)
    return (
      metrics.count(mask, data.labels(sample), len(listed)),
      colours.mask_png(np.array(data.stored, np.uint16)[mask]),
      mask if sample.name in pictured else None,
    )

  results = processes.spread(lambda own: map(score, own), data.val)
  bar = progress.bar(results, "Evaluating", total=len(data.val), unit="image")
  counts, masks, shown = zip(*bar, strict=True)
  archive = io.BytesIO()
  with zipfile.ZipFile(archive, "w") as submission:
    for sample, stored in zip(data.val, masks, strict=True):
      submission.writestr(f"{sample.name}.png", stored)
  scores = metrics.summarise(np.array(counts), data.unseen)
  iou = metrics.class_iou(np.sum(counts, 0))
  by_class = {
    name: value if np.isfinite(value) else None
    for name, value in zip(listed, iou.tolist(), strict=True)
  }

  def draw() -> list[tuple[str, bytes]]:
    # Matplotlib is slow to import.
    from vlm_jax.tasks.segmentation import pictures

    caption = "IoU by class" + "; unseen ones are orange" * bool(data.unseen)
    drawn = [(caption, pictures.class_iou(listed, iou, data.unseen))]
    for sample, mask in zip(data.val[:_PICTURED], shown, strict=False):
      panels = {"Image": None, "Truth": data.labels(sample), "Prediction": mask}
      picture = pictures.overlays(sample.image, panels, listed, _PANEL_PIXELS)
      drawn.append(
        (f"{sample.name}; unlabelled pixels are not scored", picture)
      )
    return drawn

  return protocol.Evaluation(
    scores,
    _summary(scores),
    {
      "predictions.zip": archive.getvalue(),
      "class_iou.json": json.dumps(by_class, indent=2) + "\n",
    },
    draw,
    [f"--input={data.val[0].image}"],
  )
