"""Image and text towers that embed into one space, as CLIP and SigLIP do."""

import dataclasses

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.backbones import vit
from vlm_jax.layers import attention
from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import transformer


@dataclasses.dataclass(frozen=True)
class Config:
  """With no class token, images are pooled by attention."""

  vision: vit.Config
  text: transformer.Config
  vocab_size: int
  text_length: int
  width: int  # Of the shared space.
  # Causal text is read at its end; other text at the last place of its padding.
  causal_text: bool = False
  biases: bool = True  # Of the text projection and of the logits.


def unit(x: jax.Array) -> jax.Array:
  return x * jax.lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-24)


class ImageEncoder(nn.Module):
  """Maps RGB [B, H, H, 3] to unit vectors [B, D]."""

  config: Config
  dtype: matmul.DType = jnp.float32
  remat: bool = False

  def setup(self) -> None:
    vision, blocks = self.config.vision, self.config.vision.blocks
    self.tower = vit.ViT(vision, self.dtype, self.remat)
    if vision.class_token:
      self.projection = linear.Linear(
        self.config.width, bias=False, dtype=self.dtype
      )
      return
    init = nn.initializers.normal(0.02)
    self.probe = self.param("probe", init, (blocks.width,))
    self.pool = attention.Attention(
      blocks.num_heads, blocks.num_heads, blocks.head_dim, dtype=self.dtype
    )
    self.norm = transformer.norm(blocks, "norm")
    self.mlp = transformer.Mlp(blocks, dtype=self.dtype)

  def summarise(self, tokens: jax.Array) -> jax.Array:
    """Maps sets [..., L, W] of the last block's tokens to [..., D].

    A tower with a class token reads only the first of each set.
    """
    if self.config.vision.class_token:
      return unit(self.projection(self.tower.norm(tokens[..., 0, :])))
    sets = self.tower.norm(tokens).reshape(-1, *tokens.shape[-2:])
    probes = jnp.broadcast_to(self.probe, sets[:, :1].shape)
    x, _ = self.pool(probes, memory=sets)
    return unit(x + self.mlp(self.norm(x))).reshape(*tokens.shape[:-2], -1)

  def __call__(self, images: jax.Array) -> jax.Array:
    return self.summarise(self.tower.encode(self.tower.embed(images)))


class TextEncoder(nn.Module):
  """Maps ids [B, L], padded with the end token, to unit vectors [B, D]."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, tokens: jax.Array) -> jax.Array:
    config, width = self.config, self.config.text.width
    batch, length = tokens.shape
    init = nn.initializers.normal(0.02)
    table = self.param("embedding", init, (config.vocab_size, width))
    positions = self.param("positions", init, (config.text_length, width))
    blocks = transformer.Transformer(
      config.text, dtype=self.dtype, name="blocks"
    )
    x = table[tokens] + positions[:length]
    if config.causal_text:
      x, _ = blocks(x, jnp.tile(jnp.tri(length, dtype=bool), (batch, 1, 1)))
      x = x[jnp.arange(batch), jnp.argmax(tokens == tokens[:, -1:], -1)]
    else:
      x = blocks(x, last_only=True)[0][:, 0]
    x = transformer.norm(config.text, "norm")(x)
    projection = linear.Linear(
      config.width, bias=config.biases, dtype=self.dtype, name="projection"
    )
    return unit(projection(x))


class ImageText(nn.Module):
  """Scores images [B, H, H, 3] against texts [Q, L] as logits [B, Q]."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, images: jax.Array, tokens: jax.Array) -> jax.Array:
    images = ImageEncoder(self.config, self.dtype, name="image")(images)
    texts = TextEncoder(self.config, self.dtype, name="text")(tokens)
    scale = jnp.exp(self.param("log_scale", nn.initializers.ones, (1,)))
    logits = matmul.project(images, texts, jnp.float32) * scale
    if self.config.biases:
      logits += self.param("bias", nn.initializers.zeros, (1,))
    return logits
