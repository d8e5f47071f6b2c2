"""Finds where a video changes, and grounds and scores sentences by that."""

import dataclasses
import itertools

import numpy as np
import scipy.ndimage

from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling

_CUT_RATE = 12.5  # Thumbnails a second.
_CUT_LEVELS = 18.0  # A cut changes the mean pixel by this many of 255 levels,
_CUT_RATIO = 3.0  # and by this many times the change around it.
_FEATURE_COSINE = (
  0.85  # Neighbouring frames less alike than this show a change.
)
_SHORTEST = 0.5  # Seconds between change points.
_MAX_SEGMENTS = 6  # In one event.


@dataclasses.dataclass(frozen=True)
class Timeline:
  """A video's change points."""

  video: records.Video
  points: np.ndarray  # Ascending seconds, from 0 to the duration.

  def total(self, gains: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Sums the gains [N] of evenly spaced frames in each span [..., 2]."""
    count = len(gains)
    centres = (np.arange(count) + 0.5) * self.video.duration / count
    totals = np.r_[0, np.cumsum(gains)][np.searchsorted(centres, spans)]
    return totals[..., 1] - totals[..., 0]

  def best_run(self, gains: np.ndarray) -> records.Span:
    """Returns the span between change points that gains most."""
    lengths = range(1, min(_MAX_SEGMENTS + 1, len(self.points)))
    runs = np.concatenate(
      [np.stack([self.points[:-n], self.points[n:]], -1) for n in lengths]
    )
    start, end = runs[np.argmax(self.total(gains, runs))].tolist()
    return start, end

  def segments(self, longest: float) -> list[records.View]:
    """Returns the parts between change points, cut to at most `longest` s."""
    return [
      tile
      for part in itertools.pairwise(self.points)
      for tile in sampling.tiles(records.View(self.video, *part), longest)
    ]


def shot_cuts(video: records.Video) -> np.ndarray:
  """Returns the times at which the picture jumps."""
  times = np.arange(0, video.duration, 1 / _CUT_RATE)
  jumps, previous = [], None
  for frame in video_lib.iter_frames(video.path, times, 16):
    frame = frame.astype(np.float32)
    jumps.append(0 if previous is None else np.abs(frame - previous).mean())
    previous = frame
  usual = scipy.ndimage.median_filter(np.array(jumps, float), 9)
  return (
    times[jumps > np.maximum(_CUT_RATIO * usual, _CUT_LEVELS)] - 0.5 / _CUT_RATE
  )


def timeline(video: records.Video, frames: np.ndarray) -> Timeline:
  """Joins shot cuts with the changes of features that no cut explains."""
  cuts, step = shot_cuts(video), video.duration / len(frames)
  changed = np.flatnonzero((frames[1:] * frames[:-1]).sum(-1) < _FEATURE_COSINE)
  unexplained = np.setdiff1d(changed + 1, np.round(cuts / step)) * step
  points = [0.0]
  for time in np.sort(np.r_[cuts, unexplained]):
    if points[-1] + _SHORTEST <= time <= video.duration - _SHORTEST:
      points.append(time)
  return Timeline(video, np.array([*points, video.duration]))
