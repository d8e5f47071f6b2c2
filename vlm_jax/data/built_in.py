"""The TFDS builders of built-in datasets, prepared in the cache folder."""

from collections.abc import Iterator, Mapping
import contextlib
import io
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache


def blob() -> Any:
  """Returns the feature of a file's bytes."""
  return tfds.features.Tensor(shape=(), dtype=np.str_)


def build(builder: Any) -> None:
  """Writes a builder's shards, unless they exist."""
  # TFDS prints to both streams, and standard output is for results.
  quiet = io.StringIO()
  with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
    builder.download_and_prepare(
      download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


class Rendered(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
  """A dataset that draws its own examples, in several sizes.

  A smaller size's examples are the first of a larger's.
  """

  SIZES: ClassVar[Mapping[str, Mapping[str, int]]]  # Examples in each split.

  def __init_subclass__(cls, **options: Any) -> None:
    cls.BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=n) for n in cls.SIZES]
    super().__init_subclass__(**options)

  def describe(self) -> dict[str, Any]:
    """Returns the features of an example, besides its "name"."""
    raise NotImplementedError

  def draw(
    self, split: str, index: int, rng: np.random.Generator
  ) -> dict[str, Any]:
    """Returns an example."""
    raise NotImplementedError

  def _info(self) -> Any:
    features = {"name": tfds.features.Text(), **self.describe()}
    return tfds.core.DatasetInfo(
      builder=self, features=tfds.features.FeaturesDict(features)
    )

  def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
    sizes = self.SIZES[self.builder_config.name]
    return {name: self._generate_examples(name, n) for name, n in sizes.items()}

  def _generate_examples(self, split: str, count: int) -> Iterator:
    for index in range(count):
      example = self.draw(
        split, index, np.random.default_rng([index, *split.encode()])
      )
      yield index, {"name": f"{split}_{index:03d}", **example}

  @classmethod
  def rows(cls, size: str, split: str) -> list[dict[str, Any]]:
    """Returns a split's rows in the order of their "name"."""
    home = cache.folder("datasets")
    with filelock.FileLock(home / ".lock"):
      builder = cls(config=size, data_dir=home, file_format="array_record")
      build(builder)
      return sorted(builder.as_data_source(split), key=lambda row: row["name"])
