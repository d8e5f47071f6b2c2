"""The built-in dataset: clips whose classes differ only by motion."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from PIL import ImageDraw
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import shapes
from vlm_jax.data import video
from vlm_jax.tasks.droppath.datasets import records

SIDE, FPS, _LENGTH = 64, 25, 32
DIRECTIONS = {"down": (0, 1), "left": (-1, 0), "right": (1, 0), "up": (0, -1)}
_FINE = 4  # Frames are drawn larger, so that shapes move by parts of a pixel.


def render(direction: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
  """Yields frames in which three shapes drift one way.

  They start anywhere and wrap around the edges, so no single frame says
  anything about the class.
  """
  side = _FINE * SIDE
  backdrop = shapes.backdrop(side, side, rng)
  objects = list(shapes.OBJECTS.values())
  chosen = rng.choice(len(objects), 3, replace=False)
  starts, radii = rng.random((3, 2)), rng.uniform(0.1, 0.2, 3)
  steps = np.outer(rng.uniform(0.005, 0.015, 3), DIRECTIONS[direction])
  for frame in range(_LENGTH):
    picture = backdrop.copy()
    centres = (starts + frame * steps + 0.5) % 1 - 0.5
    for index, centre, radius in zip(chosen, centres, radii, strict=True):
      colour, outline = objects[index]
      for copy in np.ndindex(2, 2):
        points = side * (centre + copy + radius * outline)
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), colour)
    yield np.asarray(picture.reduce(_FINE))


class RenderedMotion(built_in.Rendered):
  """Shapes that drift down, left, right or up."""

  VERSION = tfds.core.Version("1.0.0")
  SIZES: ClassVar = {
    "tiny": {"train": 80, "val": 24},
    "small": {"train": 192, "val": 96},
  }

  def describe(self) -> dict[str, Any]:
    return {"mp4": built_in.blob(), "label": tfds.features.Text()}

  def draw(
    self, split: str, index: int, rng: np.random.Generator
  ) -> dict[str, Any]:
    label = list(DIRECTIONS)[index % len(DIRECTIONS)]
    return {"mp4": video.mp4(render(label, rng), FPS), "label": label}


def load(size: str) -> records.Dataset:
  folder = cache.folder(f"datasets/rendered_motion_{RenderedMotion.VERSION}")

  def videos(split: str) -> Iterator[records.Video]:
    for row in RenderedMotion.rows(size, split):
      path = folder / f"{row['name'].decode()}.mp4"
      files.create(path, row["mp4"])
      yield records.Video(path.stem, path, row["label"].decode())

  return records.Dataset([*videos("train")], [*videos("val")])
