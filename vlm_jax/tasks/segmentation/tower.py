"""A frozen image tower with deep prompts and region tokens."""

import dataclasses
import math

from flax import linen as nn
from flax import struct
import jax
import jax.numpy as jnp

from vlm_jax.backbones import image_text
from vlm_jax.layers import dropout
from vlm_jax.layers import kernels
from vlm_jax.layers import linear
from vlm_jax.layers import transformer
from vlm_jax.tasks.segmentation import regions as regions_lib

_PROMPT_RANGE = 0.0625


@dataclasses.dataclass(frozen=True)
class Config:
  """What is added to the tower."""

  num_prompts: int = 0
  regions_per_side: int = 0
  pooled_regions: bool = False  # Summaries of patches, in place of tokens.
  local_last_block: bool = False  # In it, each patch sees only itself.
  double_class_token: bool = False
  dropout: float = 0.0


@struct.dataclass
class Features:
  """Unit vectors in the space of the texts."""

  whole: jax.Array  # [B, D].
  regions: jax.Array  # [B, M, D].
  patches: jax.Array  # [B, N, D].

  @property
  def grid(self) -> int:
    return math.isqrt(self.patches.shape[1])

  def packed(self) -> jax.Array:
    return jnp.concatenate([self.whole[:, None], self.regions, self.patches], 1)

  @classmethod
  def unpack(cls, rows: jax.Array, config: Config) -> Features:
    first = 1 + config.regions_per_side**2
    return cls(rows[:, 0], rows[:, 1:first], rows[:, first:])


@dataclasses.dataclass(frozen=True)
class _Local:
  """A kernel under which patches keep their own values.

  Only CLIP's class token was trained to match texts, and it reads the last
  block's values. Those are what a patch says of itself.
  """

  others: kernels.Kernel
  patches: int
  regions: int

  def __call__(
    self, q: jax.Array, k: jax.Array, v: jax.Array, *rest: object
  ) -> jax.Array:
    own = slice(-self.patches - self.regions, -self.regions or None)
    return self.others(q, k, v, *rest).at[:, :, own].set(v[:, :, own])


class Prompts(nn.Module):
  """Learned tokens for every block, through one shared projection."""

  count: int
  rate: float

  @nn.compact
  def __call__(self, depth: int, batch: int, width: int) -> jax.Array:
    """Returns [depth, B, K, width]."""

    def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
      return _PROMPT_RANGE * jax.random.uniform(key, shape, minval=-1)

    tokens = self.param("tokens", uniform, (depth, self.count, width))
    tokens = linear.Linear(width, name="projection")(tokens)
    tokens = jnp.repeat(tokens[:, None], batch, 1)
    return dropout.within(self, tokens, self.rate)


class Tower(nn.Module):
  """Maps RGB [B, S, S, 3] from 0 to 255 to features."""

  config: Config
  image: image_text.ImageEncoder

  @nn.compact
  def __call__(self, images: jax.Array) -> Features:
    config, image = self.config, self.image
    vision, side = image.config.vision, config.regions_per_side
    grid = images.shape[1] // vision.patch_size
    x = image.tower.embed(images)
    batch, length, width = x.shape
    first = length - grid**2
    members = first + regions_lib.members(grid, side or 1)
    count = 0 if config.pooled_regions else side**2
    if count and vision.class_token:
      # The papers' checkpoints store these rows, so they may differ from it.
      zeros = nn.initializers.zeros
      offsets = self.param("region_offsets", zeros, (count, width))
      x = jnp.concatenate([x, x[:, :1] + offsets], 1)
    elif count:
      x = jnp.concatenate([x, x[:, members].mean(2)], 1)
    if config.double_class_token:
      x = x.at[:, 0].add(image.tower.class_token)

    kernel = regions_lib.Kernel(grid, side) if count else kernels.attend
    each: list[kernels.Kernel] = [kernel] * vision.blocks.depth
    if config.local_last_block and vision.class_token:
      each[-1] = _Local(kernel, grid**2, count)
    prompts = None
    if config.num_prompts:
      module = Prompts(config.num_prompts, config.dropout, name="prompts")
      prompts = module(len(each), batch, width)
    x = image.tower.encode(x, prompts=prompts, layer_kernels=each)
    x, tokens = x[:, :length], x[:, length:]
    if config.num_prompts and vision.class_token:
      x = transformer.LayerNorm(1e-6, name="prompt_norm")(x)

    alone = jnp.concatenate([tokens, x[:, first:]], 1)
    regions, patches = jnp.split(image.summarise(alone[:, :, None]), [count], 1)
    if side and not count:
      sets = x[:, members]
      regions = image.summarise(
        sets.mean(2, keepdims=True) if vision.class_token else sets
      )
    return Features(image.summarise(x), regions, patches)
