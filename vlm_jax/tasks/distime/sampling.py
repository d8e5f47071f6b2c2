"""Chooses the times of the frames that the model sees."""

import math

import numpy as np

from vlm_jax.tasks.distime import records


def frame_times(
  view: records.View, count: int, rng: np.random.Generator | None = None
) -> np.ndarray:
  """Returns the middle of each of `count` equal parts, or a random point."""
  within = 0.5 if rng is None else rng.random(count)
  return view.seconds((np.arange(count) + within) / count)


def official_frame_times(view: records.View, count: int) -> np.ndarray:
  """Returns the times of the frame numbers that the release evaluates on."""
  fps = view.video.fps
  final = round(view.video.duration * fps) - 1
  first, last = np.clip(np.round([view.start * fps, view.end * fps]), 0, final)
  width = (last - first) / count
  return np.floor(first + width / 2 + np.round(width * np.arange(count))) / fps


def tiles(view: records.View, longest: float) -> list[records.View]:
  """Cuts a view into the fewest equal views of at most `longest` seconds."""
  count = math.ceil((view.end - view.start) / longest)
  edges = np.linspace(view.start, view.end, count + 1)
  return [
    records.View(view.video, *edges[i : i + 2].tolist())
    for i in range(len(edges) - 1)
  ]
