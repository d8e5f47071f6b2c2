"""Scores a model on the evaluation split."""

from collections.abc import Mapping
import dataclasses
import itertools
import json

from vlm_jax import processes
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import metrics
from vlm_jax.tasks.droppath import predictor as predictor_lib
from vlm_jax.tasks.droppath.datasets import records
from vlm_jax.training import protocol

_PICTURED = 8


def evaluate(
  predictor: predictor_lib.Predictor,
  cutter: clips.Cutter,
  videos: Mapping[records.Video, clips.Source],
) -> protocol.Evaluation:
  labels = processes.spread(predictor.labels, list(videos.values()))
  bar = progress.bar(labels, "Evaluating", total=len(videos), unit="video")
  results = dict(zip(videos, bar, strict=True))
  scores = metrics.summarise(
    [[name for name, _ in own] for own in results.values()],
    [video.label for video in results],
  )
  submission = {
    video.name: [{"label": name, "score": score} for name, score in own]
    for video, own in results.items()
  }

  def draw() -> list[tuple[str, bytes]]:
    from vlm_jax.tasks.droppath import pictures  # Imports Matplotlib.

    plain = dataclasses.replace(cutter, scene=True)
    step = len(results) // _PICTURED | 1
    shown = itertools.islice(results.items(), 0, step * _PICTURED, step)
    return [
      (
        f"{video.name} shows {video.label}. Predicted: {name} ({chance:.0%})",
        pictures.strip(plain.evenly(videos[video], 1)[0]),
      )
      for video, [(name, chance), *_] in shown
    ]

  right = round(scores["top1"] * len(videos) / 100)
  low, high = metrics.interval(right, len(videos))
  return protocol.Evaluation(
    scores,
    f"Top-1 accuracy is {scores['top1']:.1f} on "
    f"{progress.counted(len(videos), 'video')} (95% interval {low:.0f} to "
    f"{high:.0f}); always naming the commonest class scores "
    f"{scores['constant_top1']:.1f}.",
    {"predictions.json": json.dumps({"results": submission}) + "\n"},
    draw,
    [f"--input={next(iter(videos)).path}"],
  )
