"""The built-in dataset: a TFDS builder that renders its own videos."""

from collections.abc import Iterator
import pathlib
import tempfile
from typing import Any

import numpy as np
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import video
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import scenes

# Videos in each split. A smaller size's videos are the first of a larger's.
SIZES = {
  "tiny": {"train": 24, "val": 8},
  "small": {"train": 32, "val": 20},
  "large": {"train": 512, "val": 64},
}


class RenderedMoments(tfds.core.GeneratorBasedBuilder):
  """Short videos in which named shapes come and go."""

  VERSION = tfds.core.Version("1.0.0")
  BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in SIZES]  # noqa: RUF012

  def _info(self) -> Any:
    features = {
      "name": tfds.features.Text(),
      "mp4": tfds.features.Tensor(shape=(), dtype=np.str_),
      "queries": tfds.features.Sequence(tfds.features.Text()),
      "spans": tfds.features.Tensor(shape=(None, 2), dtype=np.float32),
    }
    return tfds.core.DatasetInfo(
      builder=self, features=tfds.features.FeaturesDict(features)
    )

  def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
    sizes = SIZES[self.builder_config.name]
    return {name: self._generate_examples(name, n) for name, n in sizes.items()}

  def _generate_examples(self, split: str, count: int) -> Iterator:
    for index in range(count):
      rng = np.random.default_rng([index, *split.encode()])
      length, appearances = scenes.script(rng)
      with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "video.mp4")
        video.write(path, scenes.render(length, appearances, rng), scenes.FPS)
        content = path.read_bytes()
      yield (
        index,
        {
          "name": f"{split}_{index:03d}",
          "mp4": content,
          "queries": [shown.name for shown in appearances],
          "spans": np.array([shown.span for shown in appearances], np.float32),
        },
      )


def load(size: str, split: str) -> tuple[list[records.Moment], pathlib.Path]:
  """Returns a split's moments and its videos' folder, built at first use."""
  folder = cache.folder(f"datasets/rendered_videos_{RenderedMoments.VERSION}")
  moments: list[records.Moment] = []
  for row in built_in.rows(RenderedMoments, size, split):
    name = row["name"].decode()
    files.create(folder / f"{name}.mp4", row["mp4"])
    for query, span in zip(row["queries"], row["spans"].tolist(), strict=True):
      spans = ((round(span[0], 3), round(span[1], 3)),)
      moments.append(
        records.Moment(name, name, spans, query.decode(), len(moments))
      )
  return moments, folder
