"""Prepares the TFDS builders of built-in datasets, in the cache folder."""

import contextlib
import io
from typing import Any

import filelock
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache


def rows(builder_class: Any, size: str, split: str) -> list[dict[str, Any]]:
  """Returns a split's rows in the order of their "name"."""
  home = cache.folder("datasets")
  # TFDS prints to both streams, and standard output is for results.
  quiet = io.StringIO()
  with (
    filelock.FileLock(home / ".lock"),
    contextlib.redirect_stdout(quiet),
    contextlib.redirect_stderr(quiet),
  ):
    builder = builder_class(
      config=size, data_dir=home, file_format="array_record"
    )
    builder.download_and_prepare(
      download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return sorted(builder.as_data_source(split), key=lambda row: row["name"])
