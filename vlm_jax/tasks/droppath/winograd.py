"""Winograd's 3x3 convolution, with as few as a quarter of the multiplications.

A tile of the input and the kernel are taken as polynomials, evaluated at a few
points, multiplied there, and interpolated (Lavin and Gray, arXiv 1509.09308).
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.layers import matmul

_POINTS = (0, 1, -1, 2, -0.5)  # Small, so that they round little. And infinity.

_product = functools.partial(matmul.einsum, dtype=jnp.float32)


def _transforms(side: int) -> list[jax.Array]:
  """Returns the matrices for flat inputs, kernels and outputs of a tile."""

  def values(terms: int) -> np.ndarray:
    finite = np.vander(_POINTS[: side + 1], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])

  along_one = np.linalg.inv(values(side + 2)).T, values(3), values(side).T
  return [jnp.asarray(np.kron(a, a), jnp.float32) for a in along_one]


def repays(x: jax.Array, kernel: jax.Array, dtype: matmul.DType) -> bool:
  """Whether the savings outweigh the transforms, which need float32."""
  large = min(kernel.shape[-2:]) >= 64 and x.size // x.shape[-1] >= 256
  return large and jnp.dtype(dtype) == jnp.float32


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
  """Applies [3, 3, C, O] to [N, H, W, C] in float32, padded by one."""
  count, height, width, inputs = x.shape
  side = 4 if min(height, width) > 2 else 2
  down, across = -(-height // side), -(-width // side)
  spare = (1, down * side - height + 1), (1, across * side - width + 1)
  x = jnp.pad(x, ((0, 0), *spare, (0, 0)))
  tiles = [
    x[:, i::side, j::side][:, :down, :across].reshape(-1)
    for i, j in itertools.product(range(side + 2), repeat=2)
  ]
  of_input, of_kernel, of_output = _transforms(side)
  left = _product("pq,qn->pn", of_input, jnp.stack(tiles))
  right = _product("pq,qn->pn", of_kernel, kernel.reshape(9, -1))
  y = _product(
    "pnc,pco->pno",
    left.reshape(len(tiles), -1, inputs),
    right.reshape(len(tiles), inputs, -1),
  )
  y = _product("pq,qn->pn", of_output, y.reshape(len(tiles), -1))
  y = y.reshape(side, side, count, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
  return y.reshape(count, down * side, across * side, -1)[:, :height, :width]
