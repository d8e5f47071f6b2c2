"""The modules between hidden states and spans of time.

A span is its start and its end, as fractions of the video's duration.
"""

from flax import linen as nn
from flax import struct
import jax
import jax.numpy as jnp


@struct.dataclass
class Spans:
  logits: jax.Array  # [..., 2, A] over evenly spaced anchors, start then end.
  bounds: jax.Array  # [..., 2].


def from_logits(logits: jax.Array) -> Spans:
  """Reads each boundary as the mean of its distribution."""
  anchors = jnp.linspace(0.0, 1.0, logits.shape[-1])
  return Spans(logits, jnp.sum(nn.softmax(logits) * anchors, axis=-1))


def gaussian(bounds: jax.Array, num_anchors: int, sigma: float) -> jax.Array:
  """Spreads times [...] over anchors [..., A]; sigma is in anchor steps."""
  steps = bounds.astype(jnp.float32)[..., None] * (num_anchors - 1)
  return nn.softmax(-0.5 * ((jnp.arange(num_anchors) - steps) / sigma) ** 2)


def _mlp(x: jax.Array, *widths: int) -> jax.Array:
  # Float32 throughout: late in an hour, bfloat16 times lie 14 seconds apart.
  for index, width in enumerate(widths):
    x = nn.Dense(
      width,
      dtype=jnp.float32,
      precision="highest",
      kernel_init=nn.initializers.xavier_uniform(),
      name=f"layers_{index}",
    )(nn.relu(x) if index else x)
  return x


class TimeDecoder(nn.Module):
  """Maps hidden states [..., D] to a distribution for each boundary."""

  num_anchors: int = 33

  @nn.compact
  def __call__(self, hidden: jax.Array) -> Spans:
    *batch, width = hidden.shape
    logits = _mlp(hidden, width, width, 2 * self.num_anchors)
    return from_logits(logits.reshape(*batch, 2, self.num_anchors))


class TimeRegressor(nn.Module):
  """Maps hidden states [..., D] straight to bounds [..., 2]: an ablation."""

  @nn.compact
  def __call__(self, hidden: jax.Array) -> jax.Array:
    width = hidden.shape[-1]
    return nn.sigmoid(_mlp(hidden, width, width, 2))


class TimeEncoder(nn.Module):
  """Maps bounds [..., 2] to embeddings [..., width]."""

  width: int
  num_anchors: int = 33
  sigma: float = 1.0

  @nn.compact
  def __call__(self, bounds: jax.Array) -> jax.Array:
    spread = gaussian(bounds, self.num_anchors, self.sigma)
    spread = spread.reshape(*bounds.shape[:-1], 2 * self.num_anchors)
    return _mlp(spread, self.width, self.width, self.width)
