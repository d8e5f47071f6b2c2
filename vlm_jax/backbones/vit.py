"""The vision transformer."""

import dataclasses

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


class ViT(nn.Module):
  """Maps square images to grids of patch features."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, images: jax.Array) -> jax.Array:
    """Maps RGB [B, H, H, 3] from 0 to 255 to [B, n, n, D]."""
    config = self.config
    width, patch = config.blocks.width, config.patch_size
    batch, side = len(images), images.shape[1] // patch
    x = images[:, : side * patch, : side * patch].astype(jnp.float32) / 255
    x = (x - jnp.array(config.mean)) / jnp.array(config.std)
    x = x.reshape(batch, side, patch, side, patch, 3)
    x = x.transpose(0, 1, 3, 5, 2, 4).reshape(batch, side * side, -1)
    x = linear.Linear(width, dtype=self.dtype, name="patches")(x)

    init = nn.initializers.normal(0.02)
    native, extra = config.image_size // patch, int(config.class_token)
    table = self.param("positions", init, (extra + native**2, width))
    positions = table[extra:].reshape(native, native, width)
    x += resize.grid(positions, side, config.position_resize).reshape(-1, width)
    if config.class_token:
      token = self.param("class_token", init, (width,)) + table[0]
      x = jnp.concatenate([jnp.broadcast_to(token, (batch, 1, width)), x], 1)

    blocks = transformer.Transformer(
      config.blocks, dtype=self.dtype, name="blocks"
    )
    x, _ = blocks(x)
    if config.final_norm:
      normalised = transformer.norm(config.blocks, "norm")(x)
      x = x if config.skip_final_norm else normalised
    return x[:, extra:].reshape(batch, side, side, width)
