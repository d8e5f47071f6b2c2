"""Winograd's convolution, with as few as a quarter of the multiplications.

A tile of the input and the kernel are taken as polynomials, evaluated at a few
points, multiplied there, and interpolated (Lavin and Gray, arXiv 1509.09308).
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.layers import matmul

_POINTS = (0, 1, -1, 2, -0.5)  # Small, so that they round little. And infinity.

_product = functools.partial(matmul.einsum, dtype=jnp.float32)


class _Form(NamedTuple):
  """How a tile is convolved along one axis."""

  of_input: np.ndarray  # [products, inputs]
  of_kernel: np.ndarray  # [products, window]
  of_output: np.ndarray  # [outputs, products]


def _values(terms: int) -> np.ndarray:
  finite = np.vander(_POINTS, terms, increasing=True)
  return np.vstack([finite, np.eye(terms)[-1]])


_ONE = _Form(*[np.eye(1)] * 3)
# A whole axis of two: the centre tap meets their sum, and the rest corrects it.
_TWO = _Form(
  np.array([[1, 1], [0, 1], [1, 0]]),
  np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
  np.array([[1, 1, 0], [1, 0, 1]]),
)
_FOUR = _Form(np.linalg.inv(_values(6)).T, _values(3), _values(4).T)


def repays(x: jax.Array, kernel: jax.Array, dtype: matmul.DType) -> bool:
  """Whether the savings outweigh the transforms, which need float32."""
  large = min(kernel.shape[-2:]) >= 64 and x.size // x.shape[-1] >= 256
  shaped = kernel.shape[:3] in ((1, 3, 3), (3, 1, 1))
  return large and shaped and jnp.dtype(dtype) == jnp.float32


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
  """Applies a kernel with sides of 1 or 3 to clips, padded by half."""
  count, *lengths, inputs = x.shape
  forms = [
    _ONE if window == 1 else _TWO if length <= 2 else _FOUR
    for window, length in zip(kernel.shape[:3], lengths, strict=True)
  ]
  sides = np.array([len(form.of_output) for form in forms])
  seen = np.array([form.of_input.shape[1] for form in forms])
  grid, margin = -(-np.array(lengths) // sides), (seen - sides) // 2
  spare = zip(margin, grid * sides - lengths + margin, strict=True)
  x = jnp.pad(x, ((0, 0), *spare, (0, 0)))
  taps = [
    [slice(first, first + side * many, side) for first in range(width)]
    for width, side, many in zip(seen, sides, grid, strict=True)
  ]
  tiles = [x[:, *tap].reshape(-1) for tap in itertools.product(*taps)]
  of_input, of_kernel, of_output = (
    jnp.asarray(functools.reduce(np.kron, along_each), jnp.float32)
    for along_each in zip(*forms, strict=True)
  )
  left = _product("pq,qn->pn", of_input, jnp.stack(tiles))
  right = _product(
    "pq,qn->pn", of_kernel, kernel.reshape(of_kernel.shape[1], -1)
  )
  y = _product(
    "pnc,pco->pno",
    left.reshape(len(left), -1, inputs),
    right.reshape(len(right), inputs, -1),
  )
  y = _product("pq,qn->pn", of_output, y.reshape(len(y), -1))
  y = jnp.einsum("ijknthwc->ntihjwkc", y.reshape(*sides, count, *grid, -1))
  return y.reshape(count, *grid * sides, -1)[:, *map(slice, lengths)]
