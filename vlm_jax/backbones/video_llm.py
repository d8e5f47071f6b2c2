"""A video language model: a vision tower, a connector and a decoder."""

import dataclasses

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax import errors
from vlm_jax.backbones import decoder
from vlm_jax.backbones import vit
from vlm_jax.layers import linear
from vlm_jax.layers import matmul
from vlm_jax.layers import resize
from vlm_jax.layers import transformer


@dataclasses.dataclass(frozen=True)
class Connector:
  """How patch features become the language model's tokens."""

  merge: int = 1  # The side of the block of patches joined into one token.
  norm: bool = False
  depth: int = 1  # Linear layers, with GELU between them.
  bias: bool = True
  halve: bool = False  # Whether the token grid is then halved, bilinearly.
  end_token: bool = False  # Whether a learned token follows the last frame.


@dataclasses.dataclass(frozen=True)
class ChatFormat:
  """The fixed text of a conversation; it may name special tokens."""

  opening: str
  user: str
  assistant: str
  stop: str  # The token that ends a turn. A newline follows it.
  answer_lead: str = ""  # Between `assistant` and the answer; is generated.
  image_open: str = ""
  image_close: str = ""


@dataclasses.dataclass(frozen=True)
class Config:
  vision: vit.Config
  connector: Connector
  decoder: decoder.Config
  chat: ChatFormat

  def grid_side(self, frame_size: int) -> int:
    """Returns the side of the token grid for frames of this many pixels."""
    unit = self.vision.patch_size * self.connector.merge
    if frame_size != self.vision.image_size and (
      frame_size < unit or frame_size % unit
    ):
      raise errors.UserError(
        f"model.frame_size is {frame_size}; this backbone needs a multiple of "
        f"{unit}, or 0 for its own {self.vision.image_size}."
      )
    side = frame_size // unit
    return -(-side // 2) if self.connector.halve else side


class FrameEncoder(nn.Module):
  """The vision tower and the connector."""

  config: Config
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, frames: jax.Array) -> jax.Array:
    """Maps RGB frames [T, H, H, 3] to grids of tokens [T, n, n, D]."""
    connector = self.config.connector
    x = vit.ViT(self.config.vision, self.dtype, name="tower")(frames)
    x = resize.merge(x, connector.merge)
    if connector.norm:
      x = nn.LayerNorm(1e-5, name="connector_norm")(x)
    for index in range(connector.depth):
      x = linear.Linear(
        self.config.decoder.blocks.width,
        bias=connector.bias,
        dtype=self.dtype,
        name=f"connector_{index}",
      )(transformer.ACTIVATIONS["gelu"](x) if index else x)
    if connector.halve:
      x = resize.grid(x, -(-x.shape[1] // 2), "bilinear")
    return x


class VideoLLM(nn.Module):
  """Holds the parts under the names that the name tables use."""

  config: Config
  lora: linear.Lora | None = None
  remat: bool = False
  dtype: matmul.DType = jnp.float32

  def setup(self) -> None:
    config = self.config
    self.vision = FrameEncoder(config, self.dtype)
    self.decoder = decoder.Decoder(
      config.decoder, self.lora, self.remat, self.dtype
    )
    if config.connector.end_token:
      self.video_end = self.param(
        "video_end",
        nn.initializers.normal(0.02),
        (config.decoder.blocks.width,),
      )

  def embed(
    self, tokens: jax.Array, frames: jax.Array, image_token: int
  ) -> jax.Array:
    """Returns the embeddings [L, D] of one prompt.

    Args:
      tokens: [L]. Each `image_token` stands for the next visual token.
      frames: [T, H, H, 3].
      image_token: The placeholder's id.
    """
    visual = self.vision(frames)
    visual = visual.reshape(-1, visual.shape[-1])
    if self.config.connector.end_token:
      visual = jnp.concatenate([visual, self.video_end[None]])
    is_image = tokens == image_token
    return jnp.where(
      is_image[:, None],
      visual[jnp.cumsum(is_image) - 1],
      self.decoder.embed(tokens),
    )

  def __call__(
    self, tokens: jax.Array, frames: jax.Array, image_token: int
  ) -> jax.Array:
    """Returns the plain model's logits [L, V] for such a prompt."""
    x = self.embed(tokens, frames, image_token)
    mask = jnp.tri(len(tokens), dtype=bool)
    hidden, _ = self.decoder(x[None], mask[None], jnp.arange(len(tokens))[None])
    return self.decoder.logits(hidden[0])
