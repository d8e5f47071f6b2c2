"""Multi-head attention with grouped keys, rotary positions and a cache."""

import functools

from flax import linen as nn
from flax import struct
import jax
import jax.numpy as jnp

from vlm_jax import sharding
from vlm_jax.layers import dropout
from vlm_jax.layers import kernels
from vlm_jax.layers import linear
from vlm_jax.layers import matmul


@struct.dataclass
class KVCache:
  """One layer's keys and values; the caller's mask hides the unused slots."""

  keys: jax.Array  # [B, G, S, d].
  values: jax.Array  # [B, G, S, d].
  used: jax.Array  # [], the slots filled so far.

  def append(self, keys: jax.Array, values: jax.Array) -> "KVCache":
    def write(slots: jax.Array, new: jax.Array) -> jax.Array:
      new = new.astype(slots.dtype)
      return jax.lax.dynamic_update_slice_in_dim(slots, new, self.used, 2)

    return KVCache(
      write(self.keys, keys),
      write(self.values, values),
      self.used + keys.shape[2],
    )


def rotary(
  positions: jax.Array, head_dim: int, theta: float
) -> tuple[jax.Array, jax.Array]:
  """Returns the cosines and sines [B, 1, L, d / 2] for positions [B, L]."""
  rates = theta ** (-jnp.arange(0, head_dim, 2) / head_dim)
  angles = positions[:, None, :, None] * rates
  return jnp.cos(angles), jnp.sin(angles)


def _rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
  a, b = jnp.split(x, 2, axis=-1)
  return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


class Attention(nn.Module):
  """Self-attention, or cross-attention when given a memory."""

  num_heads: int
  num_kv_heads: int
  head_dim: int
  qkv_bias: bool = True
  out_bias: bool = True
  lora: linear.Lora | None = None
  dtype: matmul.DType = jnp.float32
  kernel: kernels.Kernel | None = None  # By default, the device's fastest.
  dropout: float = 0.0  # Of the attention weights, with the default kernel.

  @nn.compact
  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array | None = None,
    *,
    memory: jax.Array | None = None,
    rotation: tuple[jax.Array, jax.Array] | None = None,
    cache: KVCache | None = None,
  ) -> tuple[jax.Array, KVCache | None]:
    """Attends from x [B, L, D].

    Args:
      x: The tokens that ask.
      mask: [B, L, S], true where a token may see a key. With a cache, S is
        the cache's size, or L for the first tokens written to it.
      memory: [B, S, D], the tokens that answer; x itself by default.
      rotation: The result of `rotary` for x's positions.
      cache: Earlier keys and values, to which this call's are added.

    Returns:
      The output [B, L, D] and the updated cache.
    """
    dense = functools.partial(linear.Linear, lora=self.lora, dtype=self.dtype)

    def heads(name: str, source: jax.Array, count: int) -> jax.Array:
      y = dense(
        count * self.head_dim, ("heads", "width"), self.qkv_bias, name=name
      )(source)
      y = y.reshape(*y.shape[:2], count, self.head_dim).swapaxes(1, 2)
      return sharding.constrain(y, "batch", "heads")

    memory = x if memory is None else memory
    q = heads("query", x, self.num_heads)
    k = heads("key", memory, self.num_kv_heads)
    v = heads("value", memory, self.num_kv_heads)
    if rotation is not None:
      q, k = _rotate(q, *rotation), _rotate(k, *rotation)
    if cache is not None:
      cache = cache.append(k, v)
      if mask is None or mask.shape[-1] != k.shape[2]:
        k, v = cache.keys, cache.values
    kernel = kernels.attend
    if (key := dropout.key_for(self, self.dropout)) is not None:
      kernel = functools.partial(kernels.xla, key=key, rate=self.dropout)
    y = (self.kernel or kernel)(q, k, v, mask, self.dtype)
    y = y.swapaxes(1, 2).reshape(*x.shape[:2], -1)
    out = dense(x.shape[-1], ("width", "heads"), self.out_bias, name="out")
    return out(y), cache
