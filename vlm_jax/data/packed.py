"""Reads a dataset that `prepare` packed, as if it were the original folder.

The folder is rebuilt in the cache. Its annotations are real, so every reader
works on it. Its pictures and videos are empty files of the right size, whose
bytes `open_file` fetches from the shards whenever they are wanted.
"""

import functools
import io
import os
import pathlib
import re
import shutil
from typing import Any, BinaryIO

from etils import epath
import numpy as np

from vlm_jax import buckets
from vlm_jax import cache
from vlm_jax import errors
from vlm_jax import files
from vlm_jax.data import text

FORMAT_VERSION = 1
MANIFEST = "prepared.json"
PIECE = 2**20  # Bytes in a record; seeking in a video skips the other records.
_SOURCE = ".source.json"

# While it is a set, it collects the files that are opened.
watched: set[pathlib.Path] | None = None


@functools.cache
def features() -> Any:
  """Returns what a record holds."""
  import tensorflow_datasets.public_api as tfds  # Slow to import.

  # A tensor of text would lose its trailing zeros.
  data = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
  return tfds.features.FeaturesDict({"data": data})


class _Pack:
  """The shards, and where each file lies in them."""

  def __init__(self, folder: epath.Path) -> None:
    self.folder = folder
    about = text.read_json(folder / MANIFEST)
    with text.at(folder / MANIFEST):
      if about["format_version"] != FORMAT_VERSION:
        raise errors.UserError(
          f"{folder} is from a later release. Upgrade vlm_jax."
        )
      self.digest, self.name = about["digest"], about["name"]
      self.shards: list[str] = about["shards"]
      # By name: the size, the first record, and whether it stays packed.
      self.files: dict[str, tuple[int, int, bool]] = about["files"]
      for name in (self.digest, self.name, *self.shards, *self.files):
        if re.search(r"^/|(^|/)\.\.?(/|$)", name):
          raise ValueError(f"{name!r} leads out of the dataset")

  @functools.cached_property
  def _records(self) -> Any:
    import grain  # Slow to import.

    paths = [os.fspath(self.folder / name) for name in self.shards]
    return grain.sources.ArrayRecordDataSource(paths)

  def piece(self, number: int) -> bytes:
    try:
      record = self._records[number]
    except (RuntimeError, ValueError) as error:
      raise errors.UserError(
        f"A shard of {self.folder} is missing or damaged: {error}"
      ) from error
    return features().deserialize_example_np(record)["data"].tobytes()


class _File(io.RawIOBase):
  """A packed file, which holds one piece at a time."""

  def __init__(self, pack: _Pack, name: str) -> None:
    self._size, self._first, _ = pack.files[name]
    self._piece, self._at = functools.lru_cache(1)(pack.piece), 0
    self.name = name  # FFmpeg knows some formats only by their suffix.

  def readable(self) -> bool:
    return True

  def seekable(self) -> bool:
    return True

  def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
    self._at = max((0, self._at, self._size)[whence] + offset, 0)
    return self._at

  def readinto(self, buffer: Any) -> int:
    if self._at >= self._size:
      return 0
    number, start = divmod(self._at, PIECE)
    part = self._piece(self._first + number)[start : start + len(buffer)]
    buffer[: len(part)] = part
    self._at += len(part)
    return len(part)


@functools.lru_cache(8)
def _pack_of(home: pathlib.Path) -> _Pack:
  return _Pack(epath.Path(text.read_json(home / _SOURCE)))


def _rebuild(pack: _Pack, root: pathlib.Path) -> None:
  for name, (size, _, stays) in pack.files.items():
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    with (root / name).open("wb") as target:
      if stays:
        target.truncate(size)
      else:
        shutil.copyfileobj(_File(pack, name), target)


def root(name: str) -> pathlib.Path:
  """Returns the local folder that a `data.root` stands for."""
  folder = buckets.path(name)
  if not (name and folder.is_dir() and (folder / MANIFEST).exists()):
    if buckets.holds(folder):
      raise errors.UserError(
        f"{folder} has no {MANIFEST}. Data in a bucket must be what `prepare` "
        "wrote."
      )
    return pathlib.Path(folder)
  pack = _Pack(buckets.absolute(folder))
  home = cache.folder("prepared") / pack.digest

  def fill(partial: pathlib.Path) -> None:
    _rebuild(pack, partial / pack.name)

  files.create_folder(home, fill)
  files.write_json(home / _SOURCE, os.fspath(pack.folder))  # It may have moved.
  _pack_of.cache_clear()
  return home / pack.name


def open_packed(path: Any) -> BinaryIO | None:
  """Opens a picture or a video if its bytes are in shards."""
  if not isinstance(path, pathlib.Path):
    return None
  if watched is not None:
    watched.add(path)
  path, homes = pathlib.Path(os.path.abspath(path)), cache.path("prepared")
  if not path.is_relative_to(homes):
    return None
  digest, _, *tail = path.relative_to(homes).parts
  with text.at(path):
    return io.BufferedReader(_File(_pack_of(homes / digest), "/".join(tail)))


def open_file(path: Any) -> Any:
  """Opens a picture or a video, packed or not."""
  return open_packed(path) or path.open("rb")
