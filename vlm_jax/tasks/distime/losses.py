"""DisTime's losses: next token, distribution focal and distance IoU."""

from flax import linen as nn
import jax
import jax.numpy as jnp
import optax

from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import spans

# Of the duration. It bounds the gradient around a target with no length.
_SHORTEST_HULL = 1 / 64
# An untrained decoder's means cross by this much; the focal loss parts them.
_SLIGHT_REVERSAL = 1 / 32


def distribution_focal(logits: jax.Array, times: jax.Array) -> jax.Array:
  """Cross-entropy of [..., A] with the two anchors around each time [...]."""
  steps = logits.shape[-1] - 1
  # With the evidence readout no span starts at the last anchor or ends at the
  # first; a target moves off them.
  possible = logits > -1e20
  low, high = 1 - possible[..., 0], steps - 1 + possible[..., -1]
  place = jnp.clip(times * steps, low, high)[..., None]
  shares = jnp.maximum(1 - jnp.abs(jnp.arange(steps + 1) - place), 0)
  return -jnp.sum(shares * jnp.where(possible, nn.log_softmax(logits), 0), -1)


def distance_iou(predicted: jax.Array, target: jax.Array) -> jax.Array:
  """1 - IoU + (distance of centres / hull)^2 of spans [..., 2], unsorted."""
  distance = predicted.mean(-1) - target.mean(-1)
  hull = jnp.maximum(predicted[..., 1], target[..., 1]) - jnp.minimum(
    predicted[..., 0], target[..., 0]
  )
  # The official loss explodes where a reversed prediction shrinks the hull to
  # nothing, and is flat where one lies inside the target. These mend both.
  floor = jnp.maximum(jax.lax.stop_gradient(jnp.abs(distance)), _SHORTEST_HULL)
  reversal = predicted[..., 0] - predicted[..., 1]
  excess = nn.relu(reversal - _SLIGHT_REVERSAL)
  penalty = (distance / jnp.maximum(hull, floor)) ** 2
  return 1 - spans.iou(predicted, target, jnp) + penalty + excess


def terms(
  logits: jax.Array,
  reading: ranking.Reading,
  targets: rows.Targets,
  *,
  summed_dfl: bool,
) -> dict[str, jax.Array]:
  """Returns each loss as a mean over a batch's dialogues.

  Args:
    logits: [B, N, V], at the labelled tokens.
    reading: [B, R, ...], at the time tokens.
    targets: What both should be.
    summed_dfl: The paper's reduction: the sum over a dialogue's boundaries
      divided by the number of anchor steps, in place of their mean.
  """
  text = optax.softmax_cross_entropy_with_integer_labels(logits, targets.labels)
  weights = targets.span_weights
  weighted = {
    "text": text * targets.label_weights,
    "diou": distance_iou(reading.bounds, targets.bounds) * weights,
  }
  if reading.logits is None:
    weighted["l1"] = jnp.abs(reading.bounds - targets.bounds).sum(-1) * weights
  else:
    each = distribution_focal(reading.logits, targets.bounds).sum(-1)
    steps = reading.logits.shape[-1] - 1
    weighted["dfl"] = each * (
      (weights > 0) / steps if summed_dfl else weights / 2
    )
  if reading.relevance is not None:
    # Span logits ignore the level of an absent event; this calibrates it.
    each = optax.sigmoid_binary_cross_entropy(reading.relevance, targets.shown)
    weighted["frames"] = each.mean(-1) * targets.shown_weights
  return {name: x.sum() / targets.count.sum() for name, x in weighted.items()}
