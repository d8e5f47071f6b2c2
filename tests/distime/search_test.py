"""Tests for the search of long videos, with a grounder that knows the truth."""

import dataclasses
import itertools

import hypothesis
from hypothesis import strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlm_jax.tasks.distime import evidence
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime import search
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import spans


@jax.jit
def _summarise(relevance):
  joint = evidence.span_logits(relevance, jnp.zeros((2, 33)))
  return grounding.summarise(ranking.from_evidence(relevance, joint), 5)


@dataclasses.dataclass
class Seer:
  """Tells, frame by frame, whether an event is on."""

  events: dict
  frames: int = 0

  def ground(self, requests):
    for views, queries in requests:
      for view in views:
        times = sampling.frame_times(view, 16)
        self.frames += len(times)
        shown = [
          [any(s <= t < e for s, e in self.events[q]) for t in times]
          for q in queries
        ]
        yield [
          grounding.found(
            view, jax.device_get(_summarise(np.where(row, 6.0, -6.0)))
          )
          for row in shown
        ]


def _find(duration, events, scan_seconds=2.0):
  config, seer = settings.get_config(), Seer({"q": events})
  config.predict.scan_seconds = scan_seconds
  job = records.Video(None, duration, 25), ["q"]
  [[found]] = search.Search(config, seer, seer)([job])
  return found.spans, seer.frames


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.floats(0, 1796), st.sampled_from([4, 30, 400]))
def test_an_event_is_found_anywhere_in_half_an_hour(start, length):
  event = start, min(start + length, 1800)
  found, frames = _find(1800, [event])
  assert spans.iou(found[0], event) > 0.6 and found[0, 2] > 0.5
  assert found[:, 0].min() >= 0 and found[:, 1].max() <= 1800
  assert frames < 1000


def test_without_the_scan_it_is_missed():
  assert spans.iou(_find(1800, [(700, 704)], 0)[0][0], (700, 704)) < 0.1


def test_repeats_are_all_found_and_absence_is_not():
  events = [(50, 56), (300, 310)]
  found, _ = _find(400, events)
  assert spans.pairwise_iou(found[:2, :2], events).max(0).min() > 0.7
  assert _find(400, [])[0][0, 2] < 0.01


def test_a_short_video_takes_one_look():
  assert _find(30, [(5, 10)])[1] == 16


@hypothesis.given(st.lists(st.integers(-9, 9), min_size=1, max_size=12))
def test_the_first_candidate_is_the_best_run(values):
  relevance = np.array([*values, 9], float)
  runs = search.candidates(relevance, 3)
  pairs = itertools.combinations(range(len(relevance) + 1), 2)
  assert relevance[slice(*runs[0])].sum() == pytest.approx(
    max(relevance[a:b].sum() for a, b in pairs)
  )
  assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(runs)))
