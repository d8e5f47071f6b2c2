"""Exact search by inner product."""

import jax
import jax.numpy as jnp

from vlm_jax.layers import matmul


def nearest(
  vectors: jax.Array,
  queries: jax.Array,
  k: int,
  valid: jax.Array | bool = True,
) -> tuple[jax.Array, jax.Array]:
  """Returns each query's k highest scores [Q, k], best first, and their rows.

  Args:
    vectors: [N, D].
    queries: [Q, D].
    k: At most N.
    valid: [N]. The other rows score minus infinity.
  """
  scores = matmul.einsum("qd,nd->qn", queries, vectors, jnp.float32)
  scores, rows = jax.lax.top_k(jnp.where(valid, scores, -jnp.inf), k)
  return scores, rows
