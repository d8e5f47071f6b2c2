"""From a distribution over spans to a few distinct ones, with confidences."""

import functools

from flax import linen as nn
from flax import struct
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.tasks.distime import evidence
from vlm_jax.tasks.distime import spans as spans_lib
from vlm_jax.tasks.distime import time_modules


@struct.dataclass
class Reading:
  """All that a model says about some spans. An ablation leaves fields None."""

  bounds: jax.Array  # [..., 2], what the losses see; it may be reversed.
  logits: jax.Array | None = None  # [..., 2, A].
  joint: jax.Array | None = None  # [..., A, A].
  relevance: jax.Array | None = None  # [..., T].


def from_evidence(relevance: jax.Array, joint: jax.Array) -> Reading:
  means = time_modules.from_logits(evidence.marginals(joint))
  return Reading(means.bounds, means.logits, joint, relevance)


def _peel(
  joint: jax.Array, first: jax.Array | None, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
  """Takes the span of best expected IoU, drops those it meets, and repeats.

  Returns:
    Bounds [K, 2]; each one's chance [K] of IoU 0.5, given that the event lies
    outside the earlier ones; and the chance [K] that it does, or -1 if no room
    is left.
  """
  steps = len(joint) - 1
  indices = np.triu_indices(steps + 1, 1)
  pairs = jnp.asarray(np.stack(indices, -1), jnp.float32)
  overlaps = spans_lib.iou(pairs[:, None], pairs, jnp)
  logits = joint[indices]
  prior = nn.softmax(logits)

  def take(free: jax.Array, index: jax.Array) -> tuple[jax.Array, tuple]:
    p = nn.softmax(jnp.where(free, logits, evidence.IMPOSSIBLE))
    best = jnp.argmax(jnp.where(free, p @ overlaps, -1))
    # The mean around the mode resolves times between anchors.
    near = (p + 1e-12) * (jnp.abs(pairs - pairs[best]).max(-1) <= 1) * free
    span = (near[:, None] * pairs).sum(0) / jnp.maximum(near.sum(), 1e-30)
    if first is not None:
      span = jnp.where(index == 0, first * steps, span)
    fits = spans_lib.iou(span, pairs, jnp)
    outside = jnp.where(free.any(), prior @ free, -1)
    # A step of margin, or the event's own edge would come next.
    taken = jnp.round(span) + jnp.array([-1, 1])
    apart = spans_lib.intersection(taken, pairs, jnp) == 0
    return free & apart, (span / steps, p @ (fits >= 0.5), outside)

  return jax.lax.scan(take, jnp.ones(len(pairs), bool), jnp.arange(count))[1]


@jax.default_matmul_precision("highest")
def _rank_one(reading: Reading, count: int) -> jax.Array:
  bounds = jnp.sort(reading.bounds)
  if reading.logits is None:
    spans, confidence = bounds[None], jnp.ones(1)
  elif reading.joint is None or reading.relevance is None:
    # The paper's answer, the mean, comes first.
    joint = evidence.span_logits(jnp.zeros(1), reading.logits)
    spans, hit, outside = _peel(joint, bounds, count)
    confidence = jnp.where(outside < 0, -1, hit * outside)
  else:
    spans, hit, outside = _peel(reading.joint, None, count)
    edges = jnp.linspace(0, 1, len(reading.relevance) + 1)
    cells = jnp.stack([edges[:-1], edges[1:]], -1)
    shares = spans_lib.intersection(spans[:, None], cells, jnp)
    mean = shares @ reading.relevance / jnp.maximum(shares.sum(-1), 1e-6)
    confidence = jnp.where(outside < 0, -1, hit * nn.sigmoid(mean))
  confidence = jax.lax.cummin(jnp.minimum(confidence, 1))
  return jnp.concatenate([jnp.clip(spans, 0, 1), confidence[:, None]], -1)


def rank(reading: Reading, count: int) -> jax.Array:
  """Returns up to `count` ordered spans [..., K, 3] that hardly overlap.

  Each is a start, an end and a confidence, best first. A negative confidence
  marks an unused place.
  """
  ranker = functools.partial(_rank_one, count=count)
  for _ in reading.bounds.shape[:-1]:
    ranker = jax.vmap(ranker)  # type: ignore[assignment]
  return ranker(reading)
