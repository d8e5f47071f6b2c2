"""The vision transformer."""

import dataclasses
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import resize
from vlm_jax.layers import transformer


@dataclasses.dataclass(frozen=True)
class Config:
  """The shape of a vision tower, and the pixel statistics it expects."""

  blocks: transformer.Config
  patch_size: int
  image_size: int  # The side that the position table was learned for.
  mean: tuple[float, ...] = (0.5, 0.5, 0.5)
  std: tuple[float, ...] = (0.5, 0.5, 0.5)
  class_token: bool = False
  position_resize: str = "bicubic"
  final_norm: bool = True
  skip_final_norm: bool = False  # It is stored, but features precede it.
  patch_bias: bool = True
  first_norm: bool = False  # Of the tokens, before the first block.


class ViT(nn.Module):
  """Maps square images to grids of patch features."""

  config: Config
  dtype: matmul.DType = jnp.float32
  remat: bool = False

  def setup(self) -> None:
    config, blocks = self.config, self.config.blocks
    self.patches = linear.Linear(
      blocks.width, bias=config.patch_bias, dtype=self.dtype
    )
    init = nn.initializers.normal(0.02)
    rows = config.class_token + (config.image_size // config.patch_size) ** 2
    self.positions = self.param("positions", init, (rows, blocks.width))
    if config.class_token:
      self.class_token = self.param("class_token", init, (blocks.width,))
    self.first_norm = transformer.norm(blocks, "first_norm")
    self.blocks = transformer.Transformer(
      blocks, remat=self.remat, dtype=self.dtype
    )
    self.norm = transformer.norm(blocks, "norm")

  def embed(self, images: jax.Array) -> jax.Array:
    """Maps RGB [B, H, H, 3] from 0 to 255 to any class token, then patches."""
    config = self.config
    width, patch = config.blocks.width, config.patch_size
    batch, side = len(images), images.shape[1] // patch
    x = images[:, : side * patch, : side * patch].astype(jnp.float32) / 255
    x = (x - jnp.array(config.mean)) / jnp.array(config.std)
    x = x.reshape(batch, side, patch, side, patch, 3)
    x = x.transpose(0, 1, 3, 5, 2, 4).reshape(batch, side * side, -1)
    native, extra = config.image_size // patch, int(config.class_token)
    table = self.positions[extra:].reshape(native, native, width)
    positions = resize.grid(table, side, config.position_resize)
    x = self.patches(x) + positions.reshape(-1, width)
    if not config.class_token:
      return x
    token = self.class_token + self.positions[0]
    return jnp.concatenate([jnp.broadcast_to(token, (batch, 1, width)), x], 1)

  def encode(self, x: jax.Array, **options: Any) -> jax.Array:
    """Runs tokens [B, L, D] through the blocks, with `Transformer` options."""
    x = self.first_norm(x) if self.config.first_norm else x
    return self.blocks(x, **options)[0]

  def __call__(self, images: jax.Array) -> jax.Array:
    """Maps RGB [B, H, H, 3] from 0 to 255 to [B, n, n, D]."""
    config, side = self.config, images.shape[1] // self.config.patch_size
    x = self.encode(self.embed(images))
    if config.final_norm:
      normalised = self.norm(x)
      x = x if config.skip_final_norm else normalised
    return x[:, -(side**2) :].reshape(len(x), side, side, -1)
