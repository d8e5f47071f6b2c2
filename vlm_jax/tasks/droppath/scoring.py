"""Scores anyone's class predictions against a dataset's evaluation split."""

from collections.abc import Sequence
import pathlib

from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.tasks.droppath import metrics
from vlm_jax.tasks.droppath.datasets import layouts

BENCHMARKS = layouts.NAMES


def score(
  benchmark: str,
  predictions: Sequence[pathlib.Path],
  references: Sequence[pathlib.Path],
) -> dict[str, float]:
  """Scores `{"results": {video: [{"label": ..., "score": ...}, ...]}}`."""
  if len(predictions) != 1 or len(references) != 1 or references[0].is_file():
    raise errors.UserError(
      f"{benchmark} takes one JSON file as --predictions, and the dataset's "
      "folder as --references."
    )
  videos = layouts.read(benchmark, references[0], with_videos=False).val
  if not videos:
    raise errors.UserError(f"{references[0]} has no evaluation split.")
  ranked = []
  with text.at(predictions[0]):
    results = text.read_json(predictions[0])["results"]
    for video in videos:
      # The Kinetics challenge names a clip by its YouTube id.
      if (own := results.get(video.name, results.get(video.group))) is None:
        raise ValueError(f"there is no result for {video.name}")
      own = sorted(own, key=lambda entry: -text.number(entry["score"]))
      ranked.append([str(entry["label"]) for entry in own])
  return metrics.summarise(ranked, [video.label for video in videos])
