"""The blocks of each family, with their fusion units."""

import dataclasses
import functools
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.layers import matmul
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import gates
from vlm_jax.tasks.droppath import operations
from vlm_jax.tasks.droppath import strategies

_KERNEL = nn.with_partitioning(
  nn.initializers.he_normal(), (None, None, None, "width", "mlp")
)


@dataclasses.dataclass(frozen=True)
class Options:
  """What all blocks share."""

  gates: str = ""  # "", "convolution" or "source": what has its own logit.
  gate_out: bool = False  # Whether a dense layer's last convolution has one.
  initial_drop: float = 0.1
  pooled_shortcuts: bool = False
  batch_statistics: bool = True  # Whether training uses and updates them.
  dtype: matmul.DType = jnp.float32


class Conv(nn.Module):
  """A convolution with no bias, and perhaps a batch norm and a gate."""

  options: Options
  features: int
  window: operations.Triple = (1, 1, 1)
  strides: operations.Triple = (1, 1, 1)
  groups: int = 1
  norm: str = "after"  # Or "before", with its ReLU, or "".
  activation: Any = None  # Follows a norm that is after.
  gated: bool = False
  slices: tuple[int, ...] = ()  # Of the input, if each has a gate.

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> jax.Array:
    options = self.options
    shape = (*self.window, x.shape[-1] // self.groups, self.features)
    kernel: Any = self.param("kernel", _KERNEL, shape)
    norm = functools.partial(
      operations.BatchNorm, train and options.batch_statistics, name="norm"
    )

    def gate(x: jax.Array) -> jax.Array:
      if not self.gated:
        return x
      module = gates.DropPathGate(
        options.initial_drop, slices=self.slices, name="gate"
      )
      return module(x, kernel, train=train)

    if self.norm == "before":
      x = gate(nn.relu(norm()(x)))
    x = operations.convolve(x, kernel, self.strides, options.dtype, train=train)
    self.sow("products", "rows", x[..., :0])
    if self.norm == "after":
      x = norm()(x)
      x = self.activation(x) if self.activation else x
    # After a norm, only a gate that comes last removes all of the branch.
    return x if self.norm == "before" else gate(x)


def channels(block: architectures.Block, bits: strategies.Bits) -> np.ndarray:
  """Returns the indices of the input's channels that a branch keeps."""
  return np.flatnonzero(np.repeat(bits, block.inputs))


class Block(nn.Module):
  """A unit, s(x) + t(x), and the rest of the 2D block."""

  options: Options
  block: architectures.Block
  choice: strategies.Choice
  time_stride: int = 1  # Of a transition.

  def _unit(self, x: jax.Array, train: bool, **kind: Any) -> jax.Array:
    block, options = self.block, self.options
    apart = options.gates == "source" and len(block.inputs) > 1
    # With neither branch, the rest of the block runs once, on one empty frame.
    total = jnp.zeros((1, 1, *x.shape[2:4], block.hidden))
    for name, frames, bits in (
      ("s", 1, self.choice.s),
      ("t", 3, self.choice.t),
    ):
      if any(bits):
        total += Conv(
          options,
          block.hidden,
          (frames, 1, 1),
          gated=bool(options.gates),
          slices=block.inputs * apart,
          name=name,
          **kind,
        )(x if all(bits) else x[..., channels(block, bits)], train)
    return total

  def _dense(self, x: jax.Array, train: bool) -> jax.Array:
    new = jnp.zeros((*x.shape[:-1], self.block.outputs))
    if self.choice.out:
      new += Conv(
        self.options,
        self.block.outputs,
        (1, 3, 3),
        norm="before",
        gated=bool(self.options.gates) and self.options.gate_out,
        name="out",
      )(self._unit(x, train, norm="before"), train)
    return jnp.concatenate([x, new], -1)

  def _transition(self, x: jax.Array, train: bool) -> jax.Array:
    x = self._unit(x, train, norm="before")
    window = tuple(
      map(min, (self.time_stride, 2, 2), x.shape[1:4], strict=True)
    )
    return nn.avg_pool(x, window, window)

  def _residual(self, x: jax.Array, train: bool) -> jax.Array:
    block, options = self.block, self.options
    strides, basic = (1, block.stride, block.stride), block.kind == "basic"
    y = self._unit(x, train, norm="")
    if not basic:
      batch = train and options.batch_statistics
      y = nn.relu(operations.BatchNorm(batch, name="norm")(y))
    y = Conv(
      options,
      block.outputs if basic else block.hidden,
      (1, 3, 3),
      strides,
      block.groups,
      activation=nn.relu,
      name="middle",
    )(y, train)
    window = (1, 3, 3) if basic else (1, 1, 1)
    y = Conv(options, block.outputs, window, name="out")(y, train)
    if not block.keeps_shape:
      if options.pooled_shortcuts and block.stride > 1:
        x = nn.avg_pool(x, (1, 3, 3), strides, ((0, 0), (1, 1), (1, 1)))
        strides = (1, 1, 1)
      x = Conv(options, block.outputs, strides=strides, name="skip")(x, train)
    return nn.relu(x + y)

  def _inverted(self, x: jax.Array, train: bool) -> jax.Array:
    block = self.block
    y = Conv(
      self.options,
      block.hidden,
      (1, 3, 3),
      (1, block.stride, block.stride),
      block.hidden,
      activation=nn.relu6,
      name="middle",
    )(self._unit(x, train, activation=nn.relu6), train)
    y = Conv(self.options, block.outputs, name="out")(y, train)
    return x + y if block.keeps_shape else y

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> jax.Array:
    return {
      "dense": self._dense,
      "transition": self._transition,
      "basic": self._residual,
      "bottleneck": self._residual,
      "inverted": self._inverted,
    }[self.block.kind](x, train)
