"""SigLIP: image and text towers that embed into one space."""

import dataclasses
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.backbones import tables
from vlm_jax.backbones import vit
from vlm_jax.backbones import weights
from vlm_jax.layers import attention
from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import transformer


@dataclasses.dataclass(frozen=True)
class Config:
  vision: vit.Config
  text: transformer.Config
  vocab_size: int
  text_length: int  # Every text is padded to this, as in training.


def _unit(x: jax.Array) -> jax.Array:
  return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


class ImageEncoder(nn.Module):
  """Maps RGB [B, H, H, 3] to unit vectors [B, D], pooled by attention."""

  config: vit.Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, images: jax.Array) -> jax.Array:
    blocks = self.config.blocks
    patches = vit.ViT(self.config, self.dtype, name="tower")(images)
    patches = patches.reshape(len(images), -1, blocks.width)
    probe = self.param("probe", nn.initializers.normal(0.02), (blocks.width,))
    x, _ = attention.Attention(
      blocks.num_heads,
      blocks.num_heads,
      blocks.head_dim,
      dtype=self.dtype,
      name="pool",
    )(jnp.broadcast_to(probe, patches[:, :1].shape), memory=patches)
    mlp = transformer.Mlp(blocks, dtype=self.dtype, name="mlp")
    return _unit(x + mlp(transformer.norm(blocks, "norm")(x)))[:, 0]


class TextEncoder(nn.Module):
  """Maps padded ids [B, text_length] to unit vectors [B, D]."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, tokens: jax.Array) -> jax.Array:
    config, width = self.config, self.config.text.width
    init = nn.initializers.normal(0.02)
    table = self.param("embedding", init, (config.vocab_size, width))
    x = table[tokens] + self.param(
      "positions", init, (config.text_length, width)
    )
    x, _ = transformer.Transformer(
      config.text, dtype=self.dtype, name="blocks"
    )(x)
    x = transformer.norm(config.text, "norm")(x[:, -1])
    out = config.vision.blocks.width
    return _unit(linear.Linear(out, dtype=self.dtype, name="projection")(x))


class SigLIP(nn.Module):
  """Scores images [B, H, H, 3] against texts [Q, L] as log-odds [B, Q]."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, images: jax.Array, tokens: jax.Array) -> jax.Array:
    images = ImageEncoder(self.config.vision, self.dtype, name="image")(images)
    texts = TextEncoder(self.config, self.dtype, name="text")(tokens)
    scale = jnp.exp(self.param("log_scale", nn.initializers.ones, (1,)))
    bias = self.param("bias", nn.initializers.zeros, (1,))
    return matmul.project(images, texts, jnp.float32) * scale + bias


def architecture(config: dict[str, Any]) -> Config:
  text = config["text_config"]
  return Config(
    tables.siglip_vision_config(config["vision_config"]),
    tables.blocks_config(text),
    text["vocab_size"],
    text["max_position_embeddings"],
  )


def table(config: Config) -> list[weights.Entry]:
  head, width = "vision_model.head", config.vision.blocks.width
  fused = [f"image/pool/{name}" for name in ("query", "key", "value")]
  embeddings = "text_model.embeddings"
  return [
    *tables.siglip_vision_table(config.vision, "vision_model", "image/tower"),
    weights.tensor(f"{head}.probe", "image/probe", 1, 1, width),
    *(
      weights.Entry(
        f"{head}.attention.in_proj_{part}", tuple(f"{o}/{part}" for o in fused)
      )
      for part in ("weight", "bias")
    ),
    *weights.linear(f"{head}.attention.out_proj", "image/pool/out"),
    *weights.norm(f"{head}.layernorm", "image/norm"),
    *tables.mlp_table(head, "image"),
    weights.tensor(f"{embeddings}.token_embedding.weight", "text/embedding"),
    weights.tensor(f"{embeddings}.position_embedding.weight", "text/positions"),
    *tables.encoder_table(config.text.depth, "text_model", "text"),
    *weights.norm("text_model.final_layer_norm", "text/norm"),
    *weights.linear("text_model.head", "text/projection"),
    weights.tensor("logit_scale", "log_scale"),
    weights.tensor("logit_bias", "bias"),
  ]
