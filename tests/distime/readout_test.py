"""Tests for the evidence readout, ranking and the losses' hard cases."""

import hypothesis
from hypothesis import strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlm_jax.tasks.distime import evidence
from vlm_jax.tasks.distime import losses
from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import spans
from vlm_jax.tasks.distime import time_modules

_fraction = st.floats(0, 1, width=32)
_span = st.tuples(_fraction, _fraction)
_diou = jax.jit(jax.value_and_grad(losses.distance_iou))
_rank = jax.jit(ranking.rank, static_argnums=1)


def _read(relevance):
  relevance = jnp.asarray(relevance, jnp.float32)
  return ranking.from_evidence(
    relevance, evidence.span_logits(relevance, jnp.zeros((2, 33)))
  )


def test_span_logits_follow_their_definition():
  rng = np.random.default_rng(0)
  relevance, boundaries = rng.normal(size=4), rng.normal(size=(2, 9))
  joint = evidence.span_logits(relevance, boundaries)
  for s, e in np.ndindex(9, 9):
    inside = (
      np.repeat(relevance, 2)[s:e].sum() + boundaries[0, s] + boundaries[1, e]
    )
    assert joint[s, e] == pytest.approx(
      inside if s < e else evidence.IMPOSSIBLE, 1e-4, 1e-5
    )


def test_an_event_that_happens_twice_gives_two_confident_spans():
  found = _rank(_read([-6, 6, 6, 6] + [-6] * 8 + [6, 6, -6, -6]), 3)
  np.testing.assert_allclose(found[:2, :2] * 16, [[1, 4], [12, 14]], atol=0.05)
  assert found[1, 2] > 0.9 and found[2, 2] < 0.05


def test_an_absent_event_has_low_confidence_and_a_lasting_one_high():
  assert _rank(_read([-8] * 7 + [-3] + [-8] * 8), 3)[0, 2] < 0.1
  whole = _rank(_read([5] * 16), 3)
  np.testing.assert_allclose(whole[0], [0, 1, 1], atol=0.02)
  assert (whole[1:, 2] < 0).all()


@hypothesis.given(
  st.integers(0, 999), st.sampled_from([0.1, 3, 100]), st.booleans()
)
def test_ranked_spans_are_ordered_inside_and_apart(seed, scale, paper):
  rng = np.random.default_rng(seed)
  reading = _read(scale * rng.normal(size=16))
  if paper:
    decoded = time_modules.from_logits(
      jnp.float32(scale * rng.normal(size=(2, 33)))
    )
    reading = ranking.Reading(decoded.bounds, decoded.logits)
  found = np.asarray(_rank(reading, 3))
  found = found[found[:, 2] >= 0]
  assert len(found) and ((found >= 0) & (found <= 1)).all()
  assert (found[:, 0] <= found[:, 1]).all() and (
    np.diff(found[:, 2]) <= 0
  ).all()
  assert np.triu(spans.pairwise_iou(found[:, :2], found[:, :2]), 1).max() < 0.5
  if paper:
    np.testing.assert_allclose(found[0, :2], np.sort(reading.bounds), atol=1e-6)


@hypothesis.given(_span, _span.map(sorted))
@hypothesis.example((0.6, 0.4), [0.5, 0.5])
@hypothesis.example((0.5, 0.5), [0.5, 0.5])
def test_distance_iou_is_bounded(predicted, target):
  loss, gradient = _diou(jnp.array(predicted), jnp.array(target))
  assert -1e-6 <= loss <= 3.001 and np.abs(gradient).max() < 1e7


@pytest.mark.parametrize(
  "start", [(0.9, 0.1), (0.6, 0.4), (0.2, 0.2), (1.0, 0.0)]
)
@pytest.mark.parametrize("target", [(0.5, 0.5), (0.6, 0.8)])
def test_descent_rights_reversed_and_empty_spans(start, target):
  predicted, target = jnp.array(start), jnp.array(target)
  for _ in range(300):
    predicted -= 0.004 * jnp.sign(_diou(predicted, target)[1])
  assert predicted[1] - predicted[0] > -0.04
  assert abs(predicted.mean() - target.mean()) < 0.05


@pytest.mark.parametrize("target", [(0.0, 0.0), (1.0, 1.0), (0.0, 1.0)])
def test_focal_loss_takes_targets_at_the_ends(target):
  def loss(relevance):
    return losses.distribution_focal(
      _read(relevance).logits, jnp.array(target)
    ).sum()

  value, gradient = jax.value_and_grad(loss)(jnp.zeros(16))
  assert 0 < value < 20 and 0 < np.abs(gradient).max() < 10
