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

  def append(self, keys: jax.Array, values: jax.Array) -> KVCache:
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
  scaled: bool = True  # Whether scores are divided by the root of `head_dim`.

  @nn.compact
  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array | None = None,
    *,
    memory: jax.Array | None = None,
    rotation: tuple[jax.Array, jax.Array] | None = None,
    cache: KVCache | None = None,
    bias: jax.Array | None = None,
  ) -> tuple[jax.Array, KVCache | None]:
    """Attends from x [B, L, D].

    Args:
      x: The tokens that ask.
      mask: [B, L, S], true where a token may see a key. With a cache, S is
        the cache's size, or L for the first tokens written to it.
      memory: [B, S, D], the tokens that answer; x itself by default.
      rotation: The result of `rotary` for x's positions.
      cache: Earlier keys and values, to which this call's are added.
      bias: [B or 1, H, L, S], added to the scores, with the default kernel.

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
    if not self.scaled:
      q *= self.head_dim**0.5
    kernel, key = kernels.attend, dropout.key_for(self, self.dropout)
    if key is not None or bias is not None:
      kernel = functools.partial(
        kernels.xla, key=key, rate=self.dropout, bias=bias
      )
    y = (self.kernel or kernel)(q, k, v, mask, self.dtype)
    y = y.swapaxes(1, 2).reshape(*x.shape[:2], -1)
    out = dense(x.shape[-1], ("width", "heads"), self.out_bias, name="out")
    return out(y), cache


@struct.dataclass
class Context:
  """What a decoder reads besides its own tokens."""

  states: jax.Array  # [B, S, D].
  mask: jax.Array  # [B, S].
  bias: jax.Array | None = None  # [B, H, L, S].


class ContextAttention(nn.Module):
  """Attention with no bias vectors, from a few tokens to many.

  The key projection is applied to the queries and the value projection to the
  result, so the context is never projected and needs no cache. The weights'
  mean over heads [B, L, S] is sown into "attended".
  """

  num_heads: int
  head_dim: int
  dtype: matmul.DType = jnp.float32
  dropout: float = 0.0
  scaled: bool = True

  @nn.compact
  def __call__(self, x: jax.Array, context: Context) -> jax.Array:
    dense = functools.partial(linear.Linear, bias=False, dtype=self.dtype)
    product = functools.partial(matmul.einsum, dtype=self.dtype)
    heads, width = (self.num_heads, self.head_dim), x.shape[-1]
    q, key, value = (
      dense(heads[0] * heads[1], ("heads", "width"), name=name)
      for name in ("query", "key", "value")
    )
    rows = q(x).reshape(*x.shape[:2], *heads)
    rows *= self.head_dim**-0.5 if self.scaled else 1
    rows = product(
      "blhd,hdw->bhlw", rows, key.matrix(width).reshape(*heads, -1)
    )
    scores = product("bhlw,bsw->bhls", rows, context.states)
    if context.bias is not None:
      scores += context.bias
    weights = jax.nn.softmax(
      jnp.where(context.mask[:, None, None], scores, -1e30)
    )
    self.sow("attended", "weights", weights.mean(1))
    kept = dropout.within(self, weights, self.dropout)
    y = product("bhls,bsw->bhlw", kept, context.states)
    y = product("bhlw,hdw->blhd", y, value.matrix(width).reshape(*heads, -1))
    return dense(width, ("width", "heads"), name="out")(
      y.reshape(*x.shape[:2], -1)
    )
