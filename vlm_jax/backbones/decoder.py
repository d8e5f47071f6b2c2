"""The decoder-only language model."""

import dataclasses
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import transformer


@dataclasses.dataclass(frozen=True)
class Config:
  blocks: transformer.Config
  vocab_size: int
  tied_head: bool = False


class Decoder(nn.Module):
  """Embeds, transforms and scores tokens, as three separate steps."""

  config: Config
  lora: linear.Lora | None = None
  remat: bool = False
  dtype: matmul.DType = jnp.float32

  def setup(self) -> None:
    config = self.config
    shape = (config.vocab_size, config.blocks.width)
    init = nn.with_partitioning(
      nn.initializers.normal(config.blocks.width**-0.5), ("vocab", "width")
    )
    self.embedding = self.param("embedding", init, shape)
    self.head: Any = (
      self.embedding if config.tied_head else self.param("head", init, shape)
    )
    self.blocks = transformer.Transformer(
      config.blocks, self.lora, self.remat, self.dtype
    )
    self.norm = transformer.norm(config.blocks, "norm")

  def embed(self, tokens: jax.Array) -> jax.Array:
    """Maps ids [...] to [..., D]."""
    return jnp.asarray(self.embedding)[tokens].astype(jnp.float32)

  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array,
    positions: jax.Array,
    caches: transformer.Caches | None = None,
  ) -> tuple[jax.Array, transformer.Caches | None]:
    """Maps embeddings [B, L, D] to normalised hidden states [B, L, D]."""
    x, caches = self.blocks(x, mask, positions, caches)
    return self.norm(x), caches

  def logits(self, hidden: jax.Array) -> jax.Array:
    """Maps hidden states [..., D] to [..., vocab_size]."""
    return matmul.project(hidden, self.head, self.dtype)

  def empty_caches(self, batch: int, slots: int) -> transformer.Caches:
    return transformer.empty_caches(
      self.config.blocks, batch, slots, self.dtype
    )
