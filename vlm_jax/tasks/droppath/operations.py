"""Convolution, pooling and batch norm of clips [B, T, H, W, C]."""

import functools
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.layers import matmul
from vlm_jax.tasks.droppath import winograd

Triple = tuple[int, int, int]  # Time, height and width.

_FEW_CHANNELS = 8  # With fewer, gathering taps costs more than it saves.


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


def _by_product(
  x: jax.Array, kernel: jax.Array, strides: Triple, dtype: matmul.DType
) -> jax.Array:
  """Convolves with one matrix product, which a CPU runs far faster.

  Along the first axis that has a window and no stride, the results of the taps
  are shifted and added. Along the others, their inputs are gathered.
  """
  windows, taps = kernel.shape[:3], [x.astype(dtype)]
  added = next((i for i in range(3) if windows[i] > 1 == strides[i]), None)
  for axis in (i for i in range(3) if i != added):
    own = axis + 1, windows[axis], strides[axis]
    taps = [tap for each in taps for tap in _taps(each, *own)]
  rows = jnp.stack(taps, -2).reshape(-1, len(taps) * x.shape[-1])
  if added is not None:
    kernel = jnp.moveaxis(kernel, added, -2)
  y = matmul.einsum("mk,kn->mn", rows, kernel.reshape(rows.shape[1], -1), dtype)
  y = y.reshape(*taps[0].shape[:-1], -1)
  if added is None:
    return y
  parts = enumerate(jnp.split(y, windows[added], -1))
  shifted = (_taps(part, added + 1, windows[added], 1)[i] for i, part in parts)
  return functools.reduce(jnp.add, shifted)


def convolve(
  x: jax.Array,
  kernel: jax.Array,
  strides: Triple = (1, 1, 1),
  dtype: matmul.DType = jnp.float32,
  *,
  train: bool = False,
) -> jax.Array:
  """Applies a kernel [t, h, w, C / groups, O] of odd sides, padded by half.

  A kernel with groups has one frame. `train` chooses a form whose gradient is
  fast.
  """
  frames, side, _, inputs, outputs = kernel.shape
  groups = x.shape[-1] // inputs
  if jax.default_backend() != "cpu":
    return _native(x, kernel, strides, groups, dtype)
  plain = (groups, *strides) == (1, 1, 1, 1)
  if plain and not train and winograd.repays(x, kernel, dtype):
    return winograd.convolve(x, kernel)
  if groups == 1 and inputs >= _FEW_CHANNELS:
    return _by_product(x, kernel, strides, dtype)
  # XLA's CPU code for three dimensions is several times slower than for two.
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
    mean, var = jax.lax.stop_gradient((mean, var))
    if self.batch:
      rows = x.reshape(-1, x.shape[-1])
      running = dict(mean=mean, var=var)
      mean, var = rows.mean(0), rows.var(0)
      seen = dict(mean=mean, var=var * len(rows) / max(len(rows) - 1, 1))
      for name, old in running.items():
        self.put_variable("statistics", name, 0.9 * old + 0.1 * seen[name])
    return (x - mean) * (scale * jax.lax.rsqrt(var + 1e-5)) + bias
