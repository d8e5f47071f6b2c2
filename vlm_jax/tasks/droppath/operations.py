"""Convolution, pooling and batch norm of clips [B, T, H, W, C]."""

import functools
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.layers import matmul

Triple = tuple[int, int, int]  # Time, height and width.

# On frames this small, XLA's CPU convolution is up to 50 times slower than a
# product with the gathered taps.
_SMALL = 4


def _native(
  x: jax.Array, kernel: jax.Array, strides: tuple, groups: int, dtype: Any
) -> jax.Array:
  axes = "THW"[-len(strides) :]
  return jax.lax.conv_general_dilated(
    x.astype(dtype),
    kernel.astype(dtype),
    strides,
    [(size // 2, size // 2) for size in kernel.shape[:-2]],
    dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
    feature_group_count=groups,
    precision="highest" if jnp.dtype(dtype) == jnp.float32 else None,
  ).astype(jnp.float32)


def _taps(x: jax.Array, axis: int, count: int, stride: int) -> list[jax.Array]:
  """Returns what each tap of a zero-padded filter sees along an axis."""
  widths = [(0, 0)] * x.ndim
  widths[axis] = (count // 2, count // 2)
  padded, length = jnp.pad(x, widths), x.shape[axis]
  return [
    jax.lax.slice_in_dim(padded, i, i + length, stride, axis)
    for i in range(count)
  ]


def convolve(
  x: jax.Array,
  kernel: jax.Array,
  strides: Triple = (1, 1, 1),
  dtype: matmul.DType = jnp.float32,
) -> jax.Array:
  """Applies a kernel [t, h, w, C / groups, O] of odd sides, padded by half.

  A kernel with groups has one frame.
  """
  frames, side, _, inputs, outputs = kernel.shape
  groups = x.shape[-1] // inputs
  if jax.default_backend() != "cpu":
    return _native(x, kernel, strides, groups, dtype)
  # XLA's CPU code for three dimensions is several times slower than for two.
  if side == 1 and groups == 1:
    x = x[:, :, :: strides[1], :: strides[2]]
    wide = jnp.moveaxis(kernel[:, 0, 0], 0, 1).reshape(inputs, -1)
    y = matmul.einsum("mk,kn->mn", x.reshape(-1, inputs), wide, dtype)
    parts = jnp.split(y.reshape(*x.shape[:-1], -1), frames, -1)
    shifted = (_taps(p, 1, frames, strides[0])[i] for i, p in enumerate(parts))
    return functools.reduce(jnp.add, shifted)
  if groups == 1 and min(x.shape[2:4]) <= _SMALL:
    taps = [x]
    for axis, count, step in zip(
      (1, 2, 3), kernel.shape, strides, strict=False
    ):
      taps = [tap for own in taps for tap in _taps(own, axis, count, step)]
    whole = kernel.reshape(1, 1, 1, -1, outputs)
    return convolve(jnp.concatenate(taps, -1), whole, dtype=dtype)
  x = jnp.concatenate(_taps(x, 1, frames, strides[0]), -1)
  flat = jnp.moveaxis(kernel, 0, 2).reshape(side, side, -1, outputs)
  # Its bfloat16 convolution is slower than its float32 one.
  y = _native(x.reshape(-1, *x.shape[2:]), flat, strides[1:], groups, "float32")
  return y.reshape(*x.shape[:2], *y.shape[1:])


def pool_positive(x: jax.Array, window: Triple, strides: Triple) -> jax.Array:
  """Takes the maximum over odd windows of values that are not negative."""
  for axis, size, stride in zip((1, 2, 3), window, strides, strict=True):
    x = functools.reduce(jnp.maximum, _taps(x, axis, size, stride))
  return x


class BatchNorm(nn.Module):
  """Normalises over the whole batch, on however many devices it lies.

  The running statistics are parameters. Their next values go into the
  "statistics" collection, with the unbiased variance, as PyTorch has it.
  """

  batch: bool = False  # Whether to use the batch's statistics.

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    ones, zeros = nn.initializers.ones, nn.initializers.zeros
    inits = dict(scale=ones, bias=zeros, mean=zeros, var=ones)
    scale, bias, mean, var = (
      self.param(name, init, x.shape[-1:]) for name, init in inits.items()
    )
    if self.batch:
      rows = x.reshape(-1, x.shape[-1])
      running = dict(mean=mean, var=var)
      mean, var = rows.mean(0), rows.var(0)
      seen = dict(mean=mean, var=var * len(rows) / max(len(rows) - 1, 1))
      for name, old in running.items():
        self.put_variable("statistics", name, 0.9 * old + 0.1 * seen[name])
    return (x - mean) * (scale * jax.lax.rsqrt(var + 1e-5)) + bias
