"""Scores anyone's masks against a dataset's evaluation split."""

from collections.abc import Sequence
import contextlib
import pathlib
from typing import Any
import zipfile

import numpy as np

from vlm_jax import errors
from vlm_jax.reporting import progress
from vlm_jax.tasks.segmentation import datasets
from vlm_jax.tasks.segmentation import metrics
from vlm_jax.tasks.segmentation import settings
from vlm_jax.tasks.segmentation.datasets import layouts

BENCHMARKS = tuple(layouts.READERS)


def score(
  benchmark: str,
  predictions: Sequence[pathlib.Path],
  references: Sequence[pathlib.Path],
) -> dict[str, float]:
  """Scores a folder or ZIP of `NAME.png`, which hold the dataset's own ids."""
  if len(predictions) != 1 or len(references) != 1:
    raise errors.UserError(
      f"{benchmark} takes one folder or ZIP file as --predictions, and the "
      "dataset's folder as --references."
    )
  config = settings.get_config().data
  config.update(name=benchmark, root=str(references[0]))
  data, counts = datasets.load(config, train=False), []
  with contextlib.ExitStack() as stack:
    root: Any = predictions[0]
    if zipfile.is_zipfile(root):
      root = zipfile.Path(stack.enter_context(zipfile.ZipFile(root)))
    for sample in progress.bar(data.val, "Scoring", unit="image"):
      if not (path := root / f"{sample.name}.png").exists():
        raise errors.UserError(f"{predictions[0]} has no {sample.name}.png.")
      predicted, true = data.read(path), data.labels(sample)
      if predicted.shape != true.shape:
        raise errors.UserError(f"{path} is not the size of {sample.mask}.")
      counts.append(metrics.count(predicted, true, len(data.classes)))
  return metrics.summarise(np.array(counts), data.unseen)
