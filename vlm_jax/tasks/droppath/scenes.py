"""Decides whether a network should see what stands still in a clip.

From a few videos it learns their rooms sooner than their actions, so the scene
is removed, unless the training videos show that their classes lie in it.
"""

from collections.abc import Mapping
import dataclasses
import functools
import itertools
from typing import Any

import jax
import numpy as np

from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.backbones import weights
from vlm_jax.data import folders
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.tasks.droppath import predictor
from vlm_jax.tasks.droppath.datasets import records
from vlm_jax.training import protocol

_CLASSES, _PER_CLASS = 12, 12  # The most that are tried.
_STANDARD_ERRORS = 2


@functools.partial(jax.jit, static_argnums=0)
def _features(network: network_lib.Network, params: Any, batch: Any) -> Any:
  apply = functools.partial(
    network.apply, {"params": weights.unflatten(params)}
  )
  stop = len(network.config.strategy)
  x: Any = apply(apply(batch, method="begin"), 0, stop, method="advance")
  return x.mean((1, 2, 3))


def probe(features: np.ndarray, labels: Any, groups: Any) -> np.ndarray:
  """Returns which rows a ridge regression fitted to other groups gets right."""
  truth = np.equal.outer(labels, np.unique(labels))
  right = np.zeros(len(truth), bool)
  for group in np.unique(groups):
    rest = np.not_equal(groups, group)
    if rest.any():
      centred = np.float64(features) - features[rest].mean(0)
      products = centred @ centred[rest].T
      ridge = products[rest].diagonal().mean() / 10 + 1e-12
      fitted = np.linalg.solve(
        products[rest] + ridge * np.eye(rest.sum()), truth[rest]
      )
      right[~rest] = truth[~rest, np.argmax(products[~rest] @ fitted, -1)]
  return right


def needed(
  network: network_lib.Network,
  params: protocol.Params,
  mesh: jax.sharding.Mesh,
  cutter: clips.Cutter,
  videos: Mapping[records.Video, clips.Source],
) -> bool:
  """Returns whether a linear probe is clearly better with the scenes."""
  classes: dict[str, list[records.Video]] = {}
  for video in videos:
    classes.setdefault(folders.fold(video.label), []).append(video)
  tried = {
    video: label
    for label, own in itertools.islice(classes.items(), _CLASSES)
    for video in own[:: -(-len(own) // _PER_CLASS)]
  }
  mesh, params = sharding.localised(mesh, params)

  def right(scene: bool) -> np.ndarray:
    each = functools.partial(
      predictor.map_clips,
      functools.partial(_features, network, params),
      dataclasses.replace(cutter, scene=scene),
      count=1,
      mesh=mesh,
    )
    rows = processes.spread(each, [videos[video] for video in tried])
    bar = progress.bar(rows, "Probing scenes", total=len(tried), unit="video")
    groups = [video.group or video.name for video in tried]
    return probe(
      np.concatenate([*bar]), np.array([*tried.values()]), np.array(groups)
    )

  kept, removed = right(True), right(False)
  lead = int(kept.sum() - removed.sum())
  keep = lead > _STANDARD_ERRORS * np.sum(kept != removed) ** 0.5
  progress.say(
    f"A linear probe names {kept.sum()} of {len(tried)} training videos with "
    f"their scenes and {removed.sum()} without, so scenes are "
    f"{'kept' if keep else 'removed'}. model.scene sets this."
  )
  return bool(keep)
