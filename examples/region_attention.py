"""Gives your own ViT region tokens, as CLIP-RC has.

python examples/region_attention.py

The gradient of each region's token shows which patches it reads.
"""

import json

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.tasks import segmentation

GRID, REGIONS, PATCH, WIDTH = 4, 2, 8, 32  # The first three count along a side.


class ViT(nn.Module):
  """Maps images [B, H, W, 3] to region tokens [B, REGIONS ** 2, WIDTH]."""

  depth: int

  @nn.compact
  def __call__(self, images):
    batch, init = len(images), nn.initializers.normal(0.02)
    patches = nn.Conv(WIDTH, (PATCH, PATCH), PATCH)(images)
    patches = patches.reshape(batch, GRID**2, WIDTH)
    patches += self.param("positions", init, patches.shape[1:])
    token = jnp.tile(self.param("token", init, (WIDTH,)), (batch, 1, 1))
    # The class token and any prompts come first, then patches, then regions.
    x = jnp.concatenate([token, patches, token.repeat(REGIONS**2, 1)], 1)
    for _ in range(self.depth):
      attention = segmentation.RegionAttention(4, GRID, REGIONS)
      x += attention(nn.LayerNorm()(x))
      x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
    return x[:, -(REGIONS**2) :]


def main():
  # In deeper models, a region's patches also tell it what they have seen.
  model = ViT(depth=1)
  images = np.random.default_rng(0).random((1, GRID * PATCH, GRID * PATCH, 3))
  params = jax.jit(model.init)(jax.random.key(0), images)

  @jax.jit
  @jax.vmap
  def read_by(region):
    slopes = jax.grad(lambda x: model.apply(params, x)[0, region].sum())(images)
    return slopes.reshape(GRID, PATCH, GRID, -1).any((1, 3))

  read = read_by(jnp.arange(REGIONS**2))
  print(json.dumps({"patches": [np.flatnonzero(x).tolist() for x in read]}))


if __name__ == "__main__":
  main()
