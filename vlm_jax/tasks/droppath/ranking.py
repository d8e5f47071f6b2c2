"""Samples strategies from a template, and ranks them without training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import metrics
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import predictor
from vlm_jax.tasks.droppath import pruning
from vlm_jax.tasks.droppath import strategies
from vlm_jax.tasks.droppath import sweep
from vlm_jax.tasks.droppath import task as task_lib
from vlm_jax.tasks.droppath.datasets import records
from vlm_jax.training import protocol


def propose(
  task: task_lib.DropPath, params: protocol.Params
) -> list[strategies.Strategy]:
  """Returns the three uniform strategies, and distinct draws."""
  config = task.config
  uniform = [strategies.parse(w, task.architecture) for w in strategies.UNIFORM]
  learned = posterior.Posterior(task.architecture, params)
  drawn = learned.sample(config.search.draws, config.seed)
  return list(dict.fromkeys(uniform + drawn))


def score(
  task: task_lib.DropPath,
  params: protocol.Params,
  chosen: Sequence[strategies.Strategy],
  videos: Mapping[records.Video, clips.Source],
) -> tuple[np.ndarray, np.ndarray]:
  """Returns each strategy's hits and mean cross-entropy on the centre clips."""
  cutter = task.cutter
  mesh, params = sharding.localised(task.mesh, params)
  run = sweep.scorer(task.network, params, chosen)
  results = processes.spread(
    lambda own: predictor.map_clips(run, cutter, own, 1, mesh),
    list(videos.values()),
  )
  bar = progress.bar(results, "Ranking", total=len(videos), unit="video")
  right, loss = np.zeros(len(chosen), int), np.zeros(len(chosen))
  for video, [logits] in zip(videos, bar, strict=True):
    label = task.class_id(video)
    right += logits.argmax(-1) == label
    loss -= special.log_softmax(logits, -1)[:, label] / len(videos)
  return right, loss


def rank(
  task: task_lib.DropPath,
  params: protocol.Params,
  chosen: Sequence[strategies.Strategy],
  videos: Mapping[records.Video, clips.Source],
) -> list[dict[str, Any]]:
  """Describes each strategy; the best is first.

  Equal accuracies, common on a small split, are ordered by cross-entropy.
  """
  right, loss = score(task, params, chosen, videos)
  costs = pruning.Costs(task.network, task.cutter.shape)
  names = {
    strategies.parse(w, task.architecture): w for w in strategies.UNIFORM
  }
  return [
    dict(
      rank=place,
      strategy=strategies.text(chosen[i]),
      name=names.get(chosen[i]),
      top1=100 * int(right[i]) / len(videos),
      top1_interval=metrics.interval(int(right[i]), len(videos)),
      cross_entropy=float(loss[i]),
      gflops=costs.flops(chosen[i]) / 1e9,
    )
    for place, i in enumerate(np.lexsort((loss, -right)).tolist(), 1)
  ]
