"""Resampling of token grids, with the kernels that checkpoints expect."""

import jax
import jax.numpy as jnp
import numpy as np


def _cubic(distance: np.ndarray) -> np.ndarray:
  # PyTorch's constant; `jax.image.resize` uses -0.5.
  a, x = -0.75, np.abs(distance)
  near = ((a + 2) * x - (a + 3)) * x * x + 1
  return np.where(x <= 1, near, a * (((x - 5) * x + 8) * x - 4))


def matrix(old: int, new: int, method: str) -> np.ndarray:
  """Returns the [new, old] matrix that resamples one axis."""
  index = np.arange(new)
  if method == "nearest":
    return np.eye(old)[index * old // new]
  if method == "area":
    cells = np.kron(np.eye(old), np.ones((new, 1)))
    return cells.reshape(new, old, old).mean(axis=1)
  centres = (index + 0.5) * old / new - 0.5
  reach = {"bilinear": 1, "bicubic": 2}[method]
  taps = np.floor(centres)[:, None] + np.arange(1 - reach, 1 + reach)
  distance = centres[:, None] - taps
  taken = _cubic(distance) if method == "bicubic" else 1 - np.abs(distance)
  sources = np.eye(old)[np.clip(taps, 0, old - 1).astype(int)]
  return np.einsum("nt,nto->no", taken, sources)


def grid(x: jax.Array, side: int, method: str) -> jax.Array:
  """Resamples [..., n, n, D] to [..., side, side, D].

  Args:
    x: A square grid of tokens.
    side: The new number of rows and of columns.
    method: "nearest", "bilinear" or "bicubic", as PyTorch computes them
      without antialiasing, or "area", the mean over each new cell.
  """
  if x.shape[-2] == side:
    return x
  weights = matrix(x.shape[-2], side, method).astype(np.float32)
  return jnp.einsum(
    "ia,jb,...abd->...ijd", weights, weights, x, precision="highest"
  )


def merge(x: jax.Array, factor: int) -> jax.Array:
  """Joins each factor x factor block of [B, n, n, D], row by row."""
  batch, side, _, width = x.shape
  blocks = side // factor
  x = x.reshape(batch, blocks, factor, blocks, factor * width)
  return x.swapaxes(2, 3).reshape(batch, blocks, blocks, -1)
