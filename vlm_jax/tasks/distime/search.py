"""Finds queries in videos of any length: a scan, then a closer look."""

from collections.abc import Iterator, Sequence
import dataclasses

import ml_collections
import numpy as np

from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import spans as spans_lib

Job = tuple[records.Video, Sequence[str]]

# The paper's model learns from whole videos of up to a few minutes.
_PAPER_REACH = 180.0
# A candidate fills this share of the view that refines it.
_CANDIDATE_SHARE = 1 / 3
_SAME_EVENT_IOU = 0.3


def whole_views(
  config: ml_collections.ConfigDict, video: records.Video
) -> list[records.View]:
  """Cuts a video into views as long as the model takes in at once."""
  if not config.predict.scan_seconds:
    return [records.View.whole(video)]
  longest = config.predict.scan_seconds * config.model.num_frames
  evidence = settings.uses_evidence(config.model)
  return sampling.tiles(
    records.View.whole(video), longest if evidence else _PAPER_REACH
  )


def scan_views(
  config: ml_collections.ConfigDict, video: records.Video
) -> list[records.View]:
  """Returns the views that scan a video: only one if it is short."""
  if len(views := whole_views(config, video)) == 1:
    return views
  longest = config.predict.scan_seconds * config.model.num_frames
  return sampling.tiles(records.View.whole(video), longest)


def candidates(relevance: np.ndarray, count: int) -> list[tuple[int, int]]:
  """Returns the runs of frames with most evidence, as slices' bounds."""
  # Where no frame is likely, what stands out is still a candidate.
  level = min(0.0, (relevance.max() + np.median(relevance)) / 2)
  gains = relevance.astype(np.float64) - level
  wall = -np.abs(gains).sum() - 1
  runs: list[tuple[int, int]] = []
  while len(runs) < count and (not runs or gains.max() > 0):
    totals = np.r_[0, np.cumsum(gains)]
    end = int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1]))) + 1
    runs.append((int(np.argmin(totals[:end])), end))
    gains[slice(*runs[-1])] = wall
  return runs


def _distinct(spans: np.ndarray, count: int) -> np.ndarray:
  """Keeps the most confident of the spans [N, 3] that show one event."""
  kept: list[np.ndarray] = []
  for span in spans[np.argsort(-spans[:, 2], kind="stable")]:
    if all(spans_lib.iou(span, other) < _SAME_EVENT_IOU for other in kept):
      kept.append(span)
  return np.array(kept[:count])


@dataclasses.dataclass(frozen=True)
class Search:
  """A grounder, and another or the same that gives frames' relevance."""

  config: ml_collections.ConfigDict
  grounder: grounding.Grounder
  scanner: grounding.Grounder

  def __call__(self, jobs: Sequence[Job]) -> Iterator[list[grounding.Found]]:
    """Yields one list for each job, with one item for each query."""
    views = [scan_views(self.config, video) for video, _ in jobs]
    requests = [(v, job[1]) for v, job in zip(views, jobs, strict=True)]
    short = self.grounder.ground(r for r in requests if len(r[0]) == 1)
    for tiles, queries in requests:
      if len(tiles) == 1:
        yield next(short)
        continue
      scanned = self.scanner.ground([(tiles, queries)])
      bar = progress.bar(scanned, "Scanning", total=len(tiles), leave=False)
      scans = np.concatenate([[f.relevance for f in fs] for fs in bar], axis=1)
      yield [
        self._refine(tiles[0].video, query, scan)
        for query, scan in zip(queries, scans, strict=True)
      ]

  def _refine(
    self, video: records.Video, query: str, scan: np.ndarray
  ) -> grounding.Found:
    predict, step = self.config.predict, video.duration / len(scan)
    runs = candidates(scan, predict.candidates)
    requests = []
    for first, after in runs:
      frames = (after - first) / _CANDIDATE_SHARE
      # At least twice as fine as the scan, for a short event.
      frames = min(max(frames, self.config.model.num_frames / 2), len(scan))
      start = min(max((first + after - frames) / 2, 0), len(scan) - frames)
      end = min((start + frames) * step, video.duration)
      requests.append(([records.View(video, start * step, end)], [query]))
    looks = []
    for run, [look] in zip(runs, self.grounder.ground(requests), strict=True):
      presence = np.exp(-np.logaddexp(0, -scan[slice(*run)].max()))
      looks.append(
        dataclasses.replace(look, spans=look.spans * [1, 1, presence])
      )
    spans = np.concatenate([look.spans for look in looks])
    return dataclasses.replace(
      max(looks, key=lambda look: look.spans[0, 2]),
      spans=_distinct(spans, predict.max_spans),
      scan=scan,
    )
