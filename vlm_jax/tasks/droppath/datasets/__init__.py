"""Opens the dataset that a config names, and cuts splits from it."""

from collections.abc import Iterable, Sequence
import dataclasses
import hashlib

import ml_collections

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import pipeline
from vlm_jax.data import splits
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath.datasets import layouts
from vlm_jax.tasks.droppath.datasets import records

Videos = list[records.Video]

_BUILT_IN = {"rendered_motion": "small", "rendered_motion_tiny": "tiny"}


def cut(videos: Sequence[records.Video], share: float) -> tuple[Videos, Videos]:
  """Returns the rest, and about this share of the groups of each class."""
  groups = {(folders.fold(v.label), v.group or v.name) for v in videos}
  held = splits.stratified(groups, share)
  parts: tuple[Videos, Videos] = ([], [])
  for v in videos:
    parts[(folders.fold(v.label), v.group or v.name) in held].append(v)
  return parts


def load(config: ml_collections.ConfigDict) -> records.Dataset:
  """Returns both splits of the `data` section."""
  if root := folders.data_root(config, layouts.NAMES, _BUILT_IN):
    data = layouts.read(config.name, root)
  else:
    from vlm_jax.tasks.droppath.datasets import rendered  # Imports TFDS.

    data = rendered.load(_BUILT_IN[config.name])
  if not data.val:
    kept, val = cut(data.train, config.holdout)
    if not val:
      raise errors.UserError(
        f"{root} has no evaluation split, and too few videos to cut one from "
        "with this data.holdout."
      )
    progress.say(
      f"There is no evaluation split, so {len(val)} of the {len(data.train)} "
      "training videos are held out."
    )
    data = dataclasses.replace(data, train=kept, val=val)
  if shared := {v.path for v in data.train} & {v.path for v in data.val}:
    raise errors.UserError(f"{min(shared)} is in both splits.")
  if len({v.name for v in data.val}) < len(data.val):
    names = sorted(v.name for v in data.val)
    twice = next(a for a, b in zip(names, names[1:], strict=False) if a == b)
    raise errors.UserError(f"The evaluation split lists {twice} twice.")
  return data


def probe(
  videos: Sequence[records.Video], fps: float
) -> dict[records.Video, clips.Source]:
  """Opens every video, so that a bad one is found before any work."""
  sources = pipeline.read_all(
    lambda video: clips.probe(video.path, fps), videos, "Checking videos"
  )
  return dict(zip(videos, sources, strict=True))


def digest(probed: Iterable[tuple[records.Video, clips.Source]]) -> str:
  marks = [
    (v.name, v.label, s.length, s.shape, s.fps and s.path.stat().st_size)
    for v, s in probed
  ]
  return hashlib.sha256(ascii(marks).encode()).hexdigest()
