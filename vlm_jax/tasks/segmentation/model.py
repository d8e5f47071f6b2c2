"""A tower and a head, alone or as a residual on the training-free scores."""

import dataclasses
from typing import Any

from flax import linen as nn
from flax import struct
import jax
import jax.numpy as jnp

from vlm_jax.backbones import image_text
from vlm_jax.layers import matmul
from vlm_jax.tasks.segmentation import heads
from vlm_jax.tasks.segmentation import prior
from vlm_jax.tasks.segmentation import tower as tower_lib


@dataclasses.dataclass(frozen=True)
class Config:
  """With regions the head is CLIP-RC's, and without them ZegCLIP's."""

  backbone: image_text.Config
  tower: tower_lib.Config
  head: heads.Config
  residual: bool = False


@struct.dataclass
class Classes:
  """What a model knows of the classes that it is asked for."""

  texts: Any  # [C, S, D], unit vectors of synonyms, filled out with repeats.
  mean: Any  # [C, D], their mean, as a unit vector.
  learned: Any  # Whether the residual may change each row of the logits.
  backdrop: Any = None  # [1, S, D], things that count as background.


class Segmenter(nn.Module):
  """Scores each patch of a window for each class."""

  config: Config
  dtype: matmul.DType = jnp.float32
  remat: bool = False

  def setup(self) -> None:
    config = self.config
    self.image = image_text.ImageEncoder(
      config.backbone, self.dtype, self.remat
    )
    self.tower = tower_lib.Tower(config.tower, self.image)
    kind = heads.RegionHead if config.tower.regions_per_side else heads.ZegHead
    self.head: Any = kind(config.head, self.dtype)
    self.centring = prior.Centring()

  def encode(self, images: jax.Array) -> tower_lib.Features:
    """Reads RGB [B, S, S, 3] from 0 to 255."""
    return self.tower(images)

  def _headed(
    self, features: tower_lib.Features, text: jax.Array, recover: bool
  ) -> tuple[jax.Array, dict[str, tuple]]:
    """Returns the head's logits, and reconstructions with their originals."""
    if self.config.residual:
      # Entries of size 1 let a head learn in tens of steps.
      root = text.shape[-1] ** 0.5
      centred = self.centring(features.patches)
      features = dataclasses.replace(features, patches=centred)
      features, text = jax.tree.map(lambda x: x * root, (features, text))
    if not self.config.tower.regions_per_side:
      return self.head(features, text), {}
    logits, extras = self.head(features, text, recover=recover)
    if not recover:
      return logits, {}
    described, queries, patches = extras
    pairs = dict(
      queries=(queries, described), patches=(patches, features.patches)
    )
    return logits, pairs

  def __call__(
    self,
    features: tower_lib.Features,
    scene: jax.Array,
    classes: Classes,
    *,
    recover: bool = False,
  ) -> tuple[jax.Array, dict[str, tuple]]:
    """Returns logits [B, C, G, G], and what `recover` reconstructs.

    Args:
      features: Of the windows.
      scene: [B, D], the vector of the whole image around each window.
      classes: With a backdrop, the background is one class more, at the end.
      recover: Whether to run CLIP-RC's recovery decoder.
    """
    logits, pairs = self._headed(features, classes.mean, recover)
    start = jnp.zeros_like(logits)
    if self.config.residual:
      probes = prior.probes(self.centring(features.patches), scene)
      start = prior.logits(probes, classes.texts)
      if classes.backdrop is not None:
        start -= prior.background(probes, classes.backdrop)
    if classes.backdrop is not None:
      # At a logit of 0, it wins where no class is likelier than not.
      start, logits = (
        jnp.pad(x, ((0, 0), (0, 1), (0, 0))) for x in (start, logits)
      )
    logits += start
    if self.config.residual:
      logits = _among_learned(logits, start, classes.learned[:, None])
    return logits.reshape(len(logits), -1, features.grid, features.grid), pairs

  def create(self, images: jax.Array, classes: Classes) -> None:
    """Touches every parameter, for `init`."""
    features = self.encode(images)
    self(features, features.whole, classes, recover=True)


def _among_learned(
  new: jax.Array, old: jax.Array, learned: jax.Array
) -> jax.Array:
  """Lets training choose among the classes that it saw, and no more.

  A head that saw only some classes gives them the others' pixels too. So their
  best logit is put back to what it was, and the others keep theirs.
  """
  before, after = (
    jnp.where(learned, x, -1e9).max(1, keepdims=True) for x in (old, new)
  )
  shift = jnp.where(learned.all(), 0, before - after)
  return jnp.where(learned, new + shift, old)
