"""The built-in dataset: a TFDS builder that draws its own images and masks."""

from typing import Any, ClassVar

import numpy as np
from PIL import Image
from PIL import ImageDraw
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import image
from vlm_jax.data import shapes
from vlm_jax.tasks.segmentation.datasets import records

SIDE = 224
_CLASSES = [name.split(maxsplit=1)[1] for name in shapes.OBJECTS]
_UNSEEN = (4, 6)
_VOID = 255


def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
  """Returns RGB with three or four overlapping shapes, and its class ids."""
  picture = shapes.backdrop(SIDE, SIDE, rng)
  mask = Image.new("L", picture.size, _VOID)
  objects = list(shapes.OBJECTS.values())
  corners = rng.permutation([[0.3, 0.3], [0.7, 0.3], [0.3, 0.7], [0.7, 0.7]])
  chosen = rng.choice(len(objects), rng.integers(3, 5), replace=False)
  for index, corner in zip(chosen.tolist(), corners, strict=False):
    colour, outline = objects[index]
    centre = corner + rng.uniform(-0.1, 0.1, 2)
    points = SIDE * (centre + rng.uniform(0.14, 0.28) * outline)
    ImageDraw.Draw(picture).polygon(points.ravel().tolist(), colour)
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), index)
  return np.asarray(picture), np.asarray(mask)


class RenderedShapes(built_in.Rendered):
  """Pictures of named shapes."""

  VERSION = tfds.core.Version("1.0.0")
  SIZES: ClassVar = {
    "tiny": {"train": 32, "val": 8},
    "small": {"train": 96, "val": 32},
  }

  def describe(self) -> dict[str, Any]:
    return {"image": built_in.blob(), "mask": built_in.blob()}

  def draw(
    self, split: str, index: int, rng: np.random.Generator
  ) -> dict[str, Any]:
    picture, mask = map(image.png, draw(rng))
    return {"image": picture, "mask": mask}


def load(size: str) -> records.Dataset:
  folder = cache.folder(f"datasets/rendered_images_{RenderedShapes.VERSION}")
  splits: dict[str, list[records.Sample]] = {"train": [], "val": []}
  for split, samples in splits.items():
    for row in RenderedShapes.rows(size, split):
      name = row["name"].decode()
      paths = folder / f"{name}.png", folder / f"{name}_mask.png"
      files.create(paths[0], row["image"])
      files.create(paths[1], row["mask"])
      samples.append(records.Sample(name, *paths))
  return records.Dataset(
    _CLASSES, range(len(_CLASSES)), (_VOID,), _UNSEEN, *splits.values()
  )
