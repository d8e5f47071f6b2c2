"""The built-in dataset: a TFDS builder that renders its own videos."""

import pathlib
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import video
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import scenes


class RenderedMoments(built_in.Rendered):
  """Short videos in which named shapes come and go."""

  VERSION = tfds.core.Version("1.0.0")
  SIZES: ClassVar = {
    "tiny": {"train": 24, "val": 8},
    "small": {"train": 32, "val": 20},
    "large": {"train": 512, "val": 64},
  }

  def describe(self) -> dict[str, Any]:
    return {
      "mp4": built_in.blob(),
      "queries": tfds.features.Sequence(tfds.features.Text()),
      "spans": tfds.features.Tensor(shape=(None, 2), dtype=np.float32),
    }

  def draw(
    self, split: str, index: int, rng: np.random.Generator
  ) -> dict[str, Any]:
    length, appearances = scenes.script(rng)
    return {
      "mp4": video.mp4(scenes.render(length, appearances, rng), scenes.FPS),
      "queries": [shown.name for shown in appearances],
      "spans": np.array([shown.span for shown in appearances], np.float32),
    }


def load(size: str, split: str) -> tuple[list[records.Moment], pathlib.Path]:
  """Returns a split's moments and its videos' folder, built at first use."""
  folder = cache.folder(f"datasets/rendered_videos_{RenderedMoments.VERSION}")
  moments: list[records.Moment] = []
  for row in RenderedMoments.rows(size, split):
    name = row["name"].decode()
    files.create(folder / f"{name}.mp4", row["mp4"])
    for query, span in zip(row["queries"], row["spans"].tolist(), strict=True):
      spans = ((round(span[0], 3), round(span[1], 3)),)
      moments.append(
        records.Moment(name, name, spans, query.decode(), len(moments))
      )
  return moments, folder
