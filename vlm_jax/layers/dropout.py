"""Dropout, which is on when a module is given a "dropout" key."""

from flax import linen as nn
import jax
import jax.numpy as jnp


def key_for(module: nn.Module, rate: float) -> jax.Array | None:
  """Returns a new key, or None if nothing is to be dropped."""
  on = rate and module.has_rng("dropout")
  return module.make_rng("dropout") if on else None


def apply(x: jax.Array, key: jax.Array | None, rate: float) -> jax.Array:
  if key is None:
    return x
  return jnp.where(jax.random.bernoulli(key, rate, x.shape), 0, x / (1 - rate))


def within(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
  return apply(x, key_for(module, rate), rate)
