"""Draws a film strip above true and predicted spans."""

from collections.abc import Sequence
import dataclasses
import textwrap
from typing import Any

from matplotlib import figure
from matplotlib import patches
import numpy as np
import scipy.special

from vlm_jax.data import video as video_lib
from vlm_jax.reporting import report
from vlm_jax.tasks.distime import answering
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling

_FRAMES = 12
_MAX_TRACKS = 40
_COLOURS = {
  "true": "#2e9e5b",
  "predicted (darker is surer)": "#1f4e9c",
  "start": "#e08a00",
  "end": "#b5338a",
  "relevance": "#d4d4d4",
}
_TRUE, _PREDICTED, _START, _END, _RELEVANCE = _COLOURS.values()


@dataclasses.dataclass(frozen=True)
class Track:
  label: str
  spans: Any = ()  # [K, 3].
  truth: Sequence[records.Span] = ()
  found: grounding.Found | None = None


def tracks(
  label: str, answer: answering.Answer, truth: Sequence[records.Span] = ()
) -> list[Track]:
  """Returns a track for an answer, or one for each event of a caption."""
  if answer.sentences:
    pairs = zip(answer.sentences, answer.spans, strict=True)
    return [Track(sentence, [span]) for sentence, span in pairs]
  return [Track(label, answer.spans, truth, answer.found)]


def _draw(axes: Any, track: Track, duration: float) -> None:
  def bar(start: float, end: float, bottom: float, **style: Any) -> None:
    width = max(end - start, duration / 400)  # Visible, however long the video.
    axes.broken_barh([(start, width)], (bottom, 0.2), **style)

  for start, end in track.truth:
    bar(start, end, -0.56, color=_TRUE)
  for start, end, confidence in track.spans:
    bar(start, end, -0.3, color=_PREDICTED, alpha=0.06 + 0.94 * confidence)
  if found := track.found:
    view, curve = found.view, found.relevance
    if found.scan is not None:
      view, curve = records.View.whole(view.video), found.scan
    if curve is not None:
      edges = np.linspace(view.start, view.end, len(curve) + 1)
      axes.stairs(
        scipy.special.expit(curve), edges, fill=True, color=_RELEVANCE
      )
    if found.boundaries is not None:
      times = found.view.seconds(np.linspace(0, 1, found.boundaries.shape[1]))
      for chances, colour in zip(found.boundaries, (_START, _END), strict=True):
        axes.plot(times, chances / found.boundaries.max(), color=colour, lw=1.2)
  axes.set(ylim=(-0.62, 1.05), yticks=[])
  axes.spines[["top", "right", "left"]].set_visible(False)
  label = textwrap.fill(track.label, 24, max_lines=3)
  axes.set_ylabel(
    label, rotation=0, ha="right", va="center", fontsize=9, parse_math=False
  )


def timeline(video: records.Video, rows: Sequence[Track]) -> bytes:
  """Returns a PNG of the first `_MAX_TRACKS` tracks."""
  more = f" ({len(rows) - _MAX_TRACKS} more not drawn)" * (
    len(rows) > _MAX_TRACKS
  )
  rows = rows[:_MAX_TRACKS]
  aspect = min(max(video_lib.probe(video.path).aspect, 0.5), 2.5)
  times = sampling.frame_times(records.View.whole(video), _FRAMES)
  frames = video_lib.read_frames(video.path, times, (96, round(96 / aspect)))
  heights = [9.2 / _FRAMES / aspect] + [0.62] * len(rows)
  drawing = figure.Figure((11, sum(heights) + 0.9), layout="constrained")
  strip, *panels = drawing.subplots(
    len(heights), sharex=True, height_ratios=heights, squeeze=False
  )[:, 0]
  strip.imshow(
    np.hstack(list(frames)), extent=(0, video.duration, 0, 1), aspect="auto"
  )
  strip.set_yticks([])
  for axes, track in zip(panels, rows, strict=True):
    _draw(axes, track, video.duration)
  [strip, *panels][-1].set(xlim=(0, video.duration), xlabel="seconds" + more)
  founds = [track.found for track in rows if track.found]
  curves = any(found.boundaries is not None for found in founds)
  used = [any(t.truth for t in rows), True, curves, curves]
  used.append(
    any(f.relevance is not None or f.scan is not None for f in founds)
  )
  handles = [
    patches.Patch(color=colour, label=name)
    for (name, colour), drawn in zip(_COLOURS.items(), used, strict=True)
    if drawn
  ]
  drawing.legend(
    handles=handles, loc="outside upper right", ncols=5, frameon=False
  )
  return report.png(drawing)
