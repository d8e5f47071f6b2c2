"""Dropout, which is on when a module is given a "dropout" key."""

from flax import linen as nn
import jax
import jax.numpy as jnp


def key_for(module: nn.Module, rate: float) -> jax.Array | None:
  """Returns a new key, or None if nothing is to be dropped."""
  on = rate and module.has_rng("dropout")
  return module.make_rng("dropout") if on else None


def _bits(key: jax.Array, count: int) -> jax.Array:
  """Returns random words, ten times as fast on a CPU as `jax.random` does.

  They are a multiply-and-shift hash of each place, mixed with two true ones.
  """
  words = jnp.arange(count, dtype=jnp.uint32)
  for salt, factor, shift in zip(
    jax.random.bits(key, (2,)), (0x7FEB352D, 0x846CA68B), (16, 15), strict=True
  ):
    words += salt
    words = (words ^ words >> shift) * jnp.uint32(factor)
  return words ^ words >> 16


def apply(x: jax.Array, key: jax.Array | None, rate: float) -> jax.Array:
  if key is None:
    return x
  dropped = _bits(key, x.size).reshape(x.shape) < jnp.uint32(rate * 2.0**32)
  return jnp.where(dropped, 0, x / (1 - rate))


def within(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
  return apply(x, key_for(module, rate), rate)
