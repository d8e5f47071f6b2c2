"""Works on one class's plane of scores at a time, to hold few at full size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vlm_jax.layers import resize


def upsampled(logits: jax.Array, side: int) -> jax.Array:
  """Maps [..., G, G] to [..., side, side]."""
  weights = resize.matrix(logits.shape[-1], side, "bilinear").astype("float32")
  rows = jnp.einsum("ia,...ab->...ib", weights, logits, precision="highest")
  return jnp.einsum("jb,...ib->...ij", weights, rows, precision="highest")


def best(
  score: Callable[[jax.Array], jax.Array], classes: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Returns the argmax and the maximum of `score` over a first axis."""

  def challenge(best: tuple, each: tuple[jax.Array, jax.Array]) -> tuple:
    z = score(each[0])
    ids = jnp.where(z > best[1], each[1], best[0])
    return (ids, jnp.maximum(z, best[1])), None

  shape = jax.eval_shape(score, classes[0]).shape
  start = jnp.zeros(shape, jnp.int32), jnp.full(shape, -jnp.inf)
  return jax.lax.scan(challenge, start, (classes, jnp.arange(len(classes))))[0]
