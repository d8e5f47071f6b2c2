"""The papers' heads, from features and class embeddings to patches' logits."""

import dataclasses
import functools
import math

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import resize
from vlm_jax.layers import transformer
from vlm_jax.tasks.segmentation import tower

DEPTH = 3


@dataclasses.dataclass(frozen=True)
class Config:
  """The size of a head."""

  width: int
  num_heads: int = 8
  dropout: float = 0.0
  recovery_depth: int = 1
  # Ends CLIP-RC's head in a projection of the queries, as ZegCLIP's ends.
  last_projection: bool = False

  @property
  def block(self) -> transformer.Config:
    return transformer.Config(
      self.width,
      1,
      self.num_heads,
      self.num_heads,
      self.width // self.num_heads,
      4 * self.width,
      norm_eps=1e-5,
      activation="relu",
      post_norm=True,
      dropout=self.dropout,
    )


def descriptors(context: jax.Array, text: jax.Array) -> jax.Array:
  """Relates [B, M, D] to each class [C, D]; returns [B, M C, 2 D]."""
  related = context[:, :, None] * text
  both = jnp.concatenate([related, jnp.broadcast_to(text, related.shape)], -1)
  return both.reshape(len(context), -1, both.shape[-1])


def _last_queries(
  config: Config, x: jax.Array, dtype: matmul.DType
) -> jax.Array:
  """Scaled so that their product with keys is the mean of the heads' scores."""
  x = linear.Linear(config.width, dtype=dtype, name="query")(x)
  return x / math.sqrt(config.width * config.num_heads)


class _Weights(nn.Module):
  """The parameters of a linear layer, for a product in another order."""

  shape: tuple[int, int]

  @nn.compact
  def __call__(self) -> tuple[jax.Array, jax.Array]:
    return (
      self.param("weight", linear.fan_in_normal, self.shape),
      self.param("bias", nn.initializers.zeros, self.shape[:1]),
    )


class ZegHead(nn.Module):
  """ZegCLIP: classes attend to patches, and the last scores are the logits."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, features: tower.Features, text: jax.Array) -> jax.Array:
    """Returns [B, C, N] for classes [C, D]."""
    config, patches = self.config, features.patches
    dense = functools.partial(linear.Linear, config.width, dtype=self.dtype)
    x = dense(name="descriptors")(descriptors(features.whole[:, None], text))
    for index in range(DEPTH - 1):
      block = transformer.Block(
        config.block, dtype=self.dtype, name=f"layers_{index}"
      )
      x, _ = block(x, memory=patches)
    x = _last_queries(config, x, self.dtype)
    # The key projection acts on C queries in place of N patches.
    weight, bias = _Weights((config.width, text.shape[-1]), name="key")()
    folded = matmul.einsum("bcw,wd->bcd", x, weight, self.dtype)
    logits = matmul.einsum("bcd,bnd->bcn", folded, patches, self.dtype)
    return logits + jnp.sum(x * bias, -1, keepdims=True)


class _TwoWay(nn.Module):
  """Layers in which queries and patches attend to each other's old values."""

  config: Config
  depth: int
  dtype: matmul.DType

  @nn.compact
  def __call__(self, q: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    block = functools.partial(
      transformer.Block, self.config.block, dtype=self.dtype
    )
    for index in range(self.depth):
      q, v = (
        block(name=f"queries_{index}")(q, memory=v)[0],
        block(name=f"patches_{index}")(v, memory=q)[0],
      )
    return q, v


class RegionHead(nn.Module):
  """CLIP-RC: a query for each region and class, and a two-way decoder."""

  config: Config
  dtype: matmul.DType = jnp.float32

  def _aligned(self, features: tower.Features) -> jax.Array:
    """Projects [regions upsampled, whole, patches], each part at its size."""
    batch, count, size = features.regions.shape
    weight, bias = _Weights((self.config.width, 3 * size), name="alignment")()
    parts = (features.regions, features.whole[:, None], features.patches)
    regions, whole, patches = (
      matmul.project(part, own, self.dtype)
      for part, own in zip(parts, jnp.split(weight, 3, 1), strict=True)
    )
    side = math.isqrt(count)
    regions = regions.reshape(batch, side, side, -1)
    regions = resize.grid(regions, features.grid, "bilinear")
    return regions.reshape(patches.shape) + whole + patches + bias

  @nn.compact
  def __call__(
    self, features: tower.Features, text: jax.Array, *, recover: bool = False
  ) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    """Returns logits [B, C, N] for classes [C, D].

    To `recover` is to return as well the descriptors, and the decoder's
    reconstructions of them and of the patches.
    """
    config, size = self.config, text.shape[-1]
    dense = functools.partial(linear.Linear, dtype=self.dtype)
    described = descriptors(features.regions + features.whole[:, None], text)
    q, v = _TwoWay(config, DEPTH, self.dtype, name="decoder")(
      dense(config.width, name="descriptors")(described),
      self._aligned(features),
    )
    # The mean over regions, taken before the product and not after it.
    mean = q.reshape(len(q), -1, len(text), config.width).mean(1)
    if config.last_projection:
      mean = _last_queries(config, mean, self.dtype)
    logits = matmul.einsum("bcw,bnw->bcn", mean, v, self.dtype)
    if not recover:
      return logits, ()
    q, v = _TwoWay(config, config.recovery_depth, self.dtype, name="recovery")(
      dense(config.width, name="queries_in")(q),
      dense(config.width, name="patches_in")(v),
    )
    return logits, (
      described,
      dense(2 * size, name="queries_out")(q),
      dense(size, name="patches_out")(v),
    )
