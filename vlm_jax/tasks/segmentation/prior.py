"""Scores that need no training: patches' cosines with names, tidied."""

from collections.abc import Iterator

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from PIL import ImageDraw

from vlm_jax.backbones import image_text
from vlm_jax.layers import matmul

_LIKENESS = 3.0
_REACH = 0.08  # A squared distance, in windows.
_SCENE_WEIGHT = 0.2
# A logistic fit from scores to whether a pixel is of the class.
_SLOPE, _MIDDLE = 80.0, 0.09
# Smoothing spreads an object's score around it, so scenery gets a start.
_SCENERY_LEAD, _BACKGROUND_FLOOR = 4.5, -3.6
_STAND_INS = 8


def stand_ins(side: int) -> Iterator[np.ndarray]:
  """Yields pictures of nothing, whose mean patch is taken from all patches.

  Some names score high everywhere. Heaps of polygons of every size (the "dead
  leaves" model of photographs) show which, with no need for a dataset.
  """
  rng = np.random.default_rng(0)
  for _ in range(_STAND_INS):
    picture = Image.new("RGB", (2 * side, 2 * side))
    draw = ImageDraw.Draw(picture)
    tint = rng.uniform(60, 190) + rng.normal(0, 20, 3)
    for area in np.sort(rng.uniform(2e-4, 1, 3000)):
      x, y = rng.uniform(0, 2 * side, 2)
      colour = tint + rng.normal(0, 50) + rng.normal(0, 20, 3)
      draw.regular_polygon(
        (x, y, side / 56 / area**0.5),
        int(rng.integers(3, 9)),
        rng.uniform(0, 360),
        tuple(np.clip(colour, 0, 255).astype(int).tolist()),
      )
    yield np.asarray(picture.resize((side, side)))


class Centring(nn.Module):
  """Subtracts a stored vector: the mean patch of `stand_ins`."""

  @nn.compact
  def __call__(self, patches: jax.Array) -> jax.Array:
    zeros = nn.initializers.zeros
    return patches - self.param("mean", zeros, patches.shape[-1:])


def probes(patches: jax.Array, scene: jax.Array) -> jax.Array:
  """Returns vectors [B, N, D] whose products with texts are the scores.

  Args:
    patches: [B, N, D], of a square window, centred.
    scene: [B, D], of the whole image that the window is from.
  """
  grid = round(patches.shape[1] ** 0.5)
  places = np.indices((grid, grid)).reshape(2, -1, 1) / grid
  distances = ((places - places.swapaxes(1, 2)) ** 2).sum(0)
  contrast = image_text.unit(patches - patches.mean(1, keepdims=True))
  likeness = matmul.einsum("bnd,bmd->bnm", contrast, contrast, jnp.float32)
  weights = jax.nn.softmax(_LIKENESS * likeness - distances / _REACH)
  smooth = matmul.einsum("bnm,bmd->bnd", weights, patches, jnp.float32)
  return smooth + _SCENE_WEIGHT * scene[:, None]


def logits(vectors: jax.Array, texts: jax.Array) -> jax.Array:
  """Maps `probes` to [B, C, N], by the best of each class's texts [C, S, D]."""
  scores = matmul.einsum("bnd,csd->bcsn", vectors, texts, jnp.float32)
  return _SLOPE * (scores.max(2) - _MIDDLE)


def background(vectors: jax.Array, scenery: jax.Array) -> jax.Array:
  """Returns the logits [B, 1, N] that a class must beat, given [1, S, D]."""
  lead = logits(vectors, scenery) + _SCENERY_LEAD
  return jnp.maximum(lead, _BACKGROUND_FLOOR)
