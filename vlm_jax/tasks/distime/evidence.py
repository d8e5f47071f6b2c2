"""The evidence readout: every frame votes on whether it shows the event.

The paper's decoder sees one hidden state, so the language model must learn to
find frames and copy their times. Here each frame has a gradient from step one.
Frames are taken to cover equal parts of the video.
"""

import functools

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

IMPOSSIBLE = -1e30  # The logit of a span that does not end after it starts.

_KEY_WIDTH = 64
_DECODER_WEIGHT = 0.1
_CUT_WEIGHT = 2.0


def _unit_rms(x: jax.Array) -> jax.Array:
  return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def _centred(frames: jax.Array) -> jax.Array:
  return _unit_rms(frames - frames.mean(-2, keepdims=True))


def _at_anchors(borders: jax.Array, num_anchors: int) -> jax.Array:
  """Interpolates values at the borders of frames [..., T + 1] to [..., A]."""
  count = borders.shape[-1]
  places = np.linspace(0, count - 1, num_anchors)
  weights = np.maximum(1 - np.abs(np.arange(count)[:, None] - places), 0)
  return jnp.matmul(borders, weights, precision="highest")


def cuts(frames: jax.Array, num_anchors: int) -> jax.Array:
  """Maps features [..., T, D] to how much the picture changes at [..., A]."""
  x = _centred(frames)
  # Half the squared distance is 1 - cosine, and is 0 in a still video.
  change = 0.5 * jnp.mean(jnp.diff(x, axis=-2) ** 2, -1)
  ends = jnp.ones((*change.shape[:-1], 1))
  return _at_anchors(jnp.concatenate([ends, change, ends], -1), num_anchors)


def span_logits(relevance: jax.Array, boundaries: jax.Array) -> jax.Array:
  """Scores every span by the relevance inside it and by its two boundaries.

  Args:
    relevance: [..., T], the log-odds that each frame shows the event.
    boundaries: [..., 2, A], scores for starting and for ending at each anchor.

  Returns:
    [..., A, A], by start and then end.
  """
  num_anchors = boundaries.shape[-1]
  before = jnp.cumulative_sum(relevance, axis=-1, include_initial=True)
  intervals_per_frame = (num_anchors - 1) / relevance.shape[-1]
  before = _at_anchors(before, num_anchors) * intervals_per_frame
  start, end = boundaries[..., 0, :] - before, boundaries[..., 1, :] + before
  ordered = ~np.tri(num_anchors, dtype=bool)
  return jnp.where(ordered, start[..., None] + end[..., None, :], IMPOSSIBLE)


def marginals(joint: jax.Array) -> jax.Array:
  """Maps span logits [..., A, A] to start and end logits [..., 2, A]."""
  return jnp.stack([nn.logsumexp(joint, -1), nn.logsumexp(joint, -2)], -2)


class Evidence(nn.Module):
  """Combines the frames' votes with the time decoder's logits."""

  @nn.compact
  def __call__(
    self, hidden: jax.Array, frames: jax.Array, logits: jax.Array
  ) -> tuple[jax.Array, jax.Array]:
    """Returns the relevance [B, R, T] and the span logits [B, R, A, A].

    Args:
      hidden: [B, R, D], the states that predict time tokens.
      frames: [B, T, D], the mean of each frame's visual tokens.
      logits: [B, R, 2, A], from the time decoder.
    """
    zeros = nn.initializers.zeros
    dense = functools.partial(nn.Dense, precision="highest")
    hidden = _unit_rms(hidden)
    query = dense(_KEY_WIDTH, name="query")(hidden)
    keys = dense(_KEY_WIDTH, name="contrast_key")(_centred(frames))
    # Contrast alone is blind to an event that fills the video, or is absent.
    keys += dense(_KEY_WIDTH, False, kernel_init=zeros, name="content_key")(
      _unit_rms(frames)
    )
    relevance = jnp.matmul(query, keys.mT, precision="highest") / _KEY_WIDTH
    relevance += self.param("bias", zeros, (1,))
    # Events tend to start and end where the picture changes.
    liking = dense(1, kernel_init=zeros, name="cut_weight")(hidden)
    bonus = (_CUT_WEIGHT + liking) * cuts(frames, logits.shape[-1])[:, None]
    boundaries = _DECODER_WEIGHT * logits + bonus[:, :, None]
    return relevance, span_logits(relevance, boundaries)
