"""CLIP-RC's region tokens, each of which stands for one square of patches.

Tokens are ordered: class and prompts, then patches row by row, then regions.
"""

import dataclasses

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.layers import attention
from vlm_jax.layers import kernels
from vlm_jax.layers import matmul


def members(grid: int, regions_per_side: int) -> np.ndarray:
  """Returns the patches [M, N / M] of each region."""
  if regions_per_side < 1 or grid % regions_per_side:
    raise ValueError(
      f"A grid of {grid} patches a side does not divide into "
      f"{regions_per_side} regions a side."
    )
  cell = grid // regions_per_side
  patches = np.arange(grid**2).reshape(regions_per_side, cell, -1, cell)
  return patches.swapaxes(1, 2).reshape(regions_per_side**2, -1)


def region_mask(
  grid: int, regions_per_side: int, num_prompts: int
) -> np.ndarray:
  """Returns [L, L], true where a token (a row) may see another (a column)."""
  patches = members(grid, regions_per_side) + 1 + num_prompts
  first = 1 + num_prompts + grid**2
  regions = first + np.arange(len(patches))[:, None]
  mask = np.eye(first + len(patches), dtype=bool)
  mask[:first, :first] = mask[patches, regions] = mask[regions, patches] = True
  return mask


@dataclasses.dataclass(frozen=True)
class Kernel:
  """Attention under `region_mask`."""

  grid: int
  regions_per_side: int

  def __call__(
    self,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: None,
    dtype: matmul.DType,
  ) -> jax.Array:
    """Takes [B, H, L, d]; keys may have more leading tokens than queries."""
    if jax.default_backend() != "cpu":
      return self.unmasked(q, k, v, dtype)
    # A CPU has no fused kernel to keep, and there the mask costs less.
    side = self.regions_per_side
    prompts = k.shape[2] - 1 - self.grid**2 - side**2
    seen = region_mask(self.grid, side, prompts)[-q.shape[2] :]
    return kernels.xla(q, k, v, jnp.asarray(seen[None]), dtype)

  def unmasked(
    self, q: jax.Array, k: jax.Array, v: jax.Array, dtype: matmul.DType
  ) -> jax.Array:
    """Gives the same from two calls that need no mask, so both can be fused.

    Patches see all but the regions, and one key more: their own region's. One
    shared key stands for it. That key is 1 in an added dimension, where each
    patch's query holds its score, and its value there collects the weight.
    """
    patches = members(self.grid, self.regions_per_side)
    count, (batch, heads, length, size) = len(patches), q.shape
    owner = np.argsort(patches, axis=None) // patches.shape[1]
    added = kernels.fused_head_multiple() - size % kernels.fused_head_multiple()

    def of_own_region(x: jax.Array) -> jax.Array:
      before = length - count - patches.size
      own = x[:, :, -count:][:, :, owner]
      return jnp.pad(own, ((0, 0), (0, 0), (before, 0), (0, 0)))

    def widened(x: jax.Array) -> jax.Array:
      x = jnp.pad(x[:, :, :-count], ((0, 0), (0, 0), (0, 1), (0, added)))
      return x.at[:, :, -1, size].set(1)

    asking = q[:, :, :-count]
    score = jnp.sum(asking * of_own_region(k), -1, keepdims=True)
    is_patch = np.arange(length - count) >= length - count - patches.size
    score = jnp.where(is_patch[:, None], score, -1e6)
    padding = jnp.zeros((*asking.shape[:3], added - 1))
    # The kernel divides by the root of the wider size.
    wide = jnp.concatenate([asking, score, padding], -1)
    wide *= (1 + added / size) ** 0.5
    out = kernels.attend(wide, widened(k), widened(v), None, dtype)
    out = out[..., :size] + out[..., size, None] * of_own_region(v)

    def by_region(x: jax.Array) -> jax.Array:
      first = x.shape[2] - count - patches.size
      seen = np.c_[patches, patches.size + np.arange(count)] + first
      return x[:, :, seen].reshape(batch, heads * count, -1, size)

    rows = q[:, :, -count:].reshape(batch, heads * count, 1, size)
    regions = kernels.attend(rows, by_region(k), by_region(v), None, dtype)
    return jnp.concatenate([out, regions.reshape(batch, heads, count, -1)], 2)


class RegionAttention(nn.Module):
  """Multi-head self-attention under `region_mask`."""

  num_heads: int
  grid: int
  regions_per_side: int = 4
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    """Maps [B, L, D], with any number of tokens before the patches."""
    if x.shape[1] < (least := self.grid**2 + self.regions_per_side**2):
      raise ValueError(
        f"{x.shape[1]} tokens are fewer than the {least} patches and regions."
      )
    return attention.Attention(
      self.num_heads,
      self.num_heads,
      x.shape[-1] // self.num_heads,
      dtype=self.dtype,
      kernel=Kernel(self.grid, self.regions_per_side),
      name="attention",
    )(x)[0]
