"""The 3D network: a template with gates, or one fixed strategy."""

import dataclasses
import functools
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax import sharding
from vlm_jax.backbones import weights
from vlm_jax.layers import dropout
from vlm_jax.layers import matmul
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import blocks
from vlm_jax.tasks.droppath import gates
from vlm_jax.tasks.droppath import operations
from vlm_jax.tasks.droppath import strategies

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MOBILE_FEATURES = 1280


@dataclasses.dataclass(frozen=True)
class Config:
  architecture: architectures.Architecture
  strategy: strategies.Strategy
  num_classes: int
  options: blocks.Options = blocks.Options()
  stem_frames: int = 5  # With 1, the stem and its pooling are spatial.
  # Of the stem's convolution, its pooling and the first transition.
  time_strides: operations.Triple = (1, 1, 1)
  gate_head: bool = False


class Stem(nn.Module):
  """Reads RGB from 0 to 255."""

  config: Config

  @nn.compact
  def __call__(self, clips: jax.Array, train: bool) -> jax.Array:
    config, width = self.config, self.config.architecture.stem
    conv = functools.partial(blocks.Conv, config.options)
    mobile = config.architecture.family == "mobilenet"
    side, activation = (3, nn.relu6) if mobile else (7, nn.relu)
    x = conv(
      width,
      (config.stem_frames, side, side),
      (config.time_strides[0], 2, 2),
      activation=activation,
      name="conv",
    )((clips / 255 - np.array(MEAN)) / np.array(STD), train)
    if not mobile:
      window = (min(config.stem_frames, 3), 3, 3)
      return operations.pool_positive(x, window, (config.time_strides[1], 2, 2))
    x = conv(
      width, (1, 3, 3), groups=width, activation=activation, name="middle"
    )(x, train)
    return conv(width // 2, name="out")(x, train)


class Head(nn.Module):
  """Averages over time and space, and scores the classes."""

  config: Config

  @nn.compact
  def __call__(self, x: jax.Array, train: bool, rate: Any = 0.0) -> jax.Array:
    config, options = self.config, self.config.options
    if config.architecture.family == "densenet":
      batch = train and options.batch_statistics
      x = nn.relu(operations.BatchNorm(batch, name="norm")(x))
    elif config.architecture.family == "mobilenet":
      x = blocks.Conv(
        options, _MOBILE_FEATURES, activation=nn.relu6, name="conv"
      )(x, train)
    x = x.mean((1, 2, 3))
    if train:
      x = dropout.apply(x, self.make_rng("dropout"), rate)
    shape = (x.shape[-1], config.num_classes)
    kernel = self.param("kernel", nn.initializers.normal(0.01), shape)
    if config.gate_head:
      gate = gates.DropPathGate(
        options.initial_drop, per_feature=True, name="gate"
      )
      x = gate(x, kernel, train=train)
    self.sow("products", "rows", x[..., :0])
    bias = self.param("bias", nn.initializers.zeros, shape[1:])
    return matmul.einsum("bd,dc->bc", x, kernel, jnp.float32) + bias


class Network(nn.Module):
  """Maps RGB clips [B, T, H, W, 3] to logits [B, classes]."""

  config: Config
  remat: bool = False

  def setup(self) -> None:
    config, plan = self.config, self.config.architecture.blocks
    first = next((b for b in plan if b.kind == "transition"), None)
    kind: Any = blocks.Block
    if self.remat:
      kind = nn.remat(kind, static_argnums=(2,))
    self.stem = Stem(config)
    self.blocks = [
      kind(
        config.options,
        block,
        choice,
        config.time_strides[2] if block is first else 1,
      )
      for block, choice in zip(plan, config.strategy, strict=True)
    ]
    self.head = Head(config)

  def begin(self, clips: jax.Array, *, train: bool = False) -> jax.Array:
    return self.stem(sharding.constrain(clips, "batch"), train)

  def advance(
    self, x: jax.Array, start: int, stop: int, *, train: bool = False
  ) -> jax.Array:
    """Runs some of the blocks."""
    for block in self.blocks[start:stop]:
      x = block(x, train)
    return x

  def finish(self, x: jax.Array) -> jax.Array:
    return self.head(x, False)

  def __call__(
    self, clips: jax.Array, *, train: bool = False, dropout_rate: Any = 0.0
  ) -> jax.Array:
    x = self.begin(clips, train=train)
    x = self.advance(x, 0, len(self.blocks), train=train)
    return self.head(x, train, dropout_rate)


def create(network: Network, key: jax.Array) -> dict[str, Any]:
  """Returns random parameters by path, with their logical axes."""
  clips = jnp.zeros((1, 1, 32, 32, 3), jnp.uint8)
  init = functools.partial(network.init, mutable="params")
  return weights.flatten(init(key, clips)["params"])


def shapes(network: Network) -> dict[str, Any]:
  return jax.eval_shape(lambda: create(network, jax.random.key(0)))
