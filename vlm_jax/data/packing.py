"""Packs a dataset's folder as TFDS ArrayRecord, whatever its layout."""

from collections.abc import Callable, Iterator, Sequence
import hashlib
import json
import pathlib
from typing import Any

import numpy as np
import tensorflow_datasets.public_api as tfds

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import folders
from vlm_jax.data import image
from vlm_jax.data import packed
from vlm_jax.data import video
from vlm_jax.reporting import progress

_MEDIA = image.SUFFIXES | video.SUFFIXES | {".zip"}


class PackedFiles(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
  """Files end to end, each cut into pieces."""

  VERSION = tfds.core.Version(f"{packed.FORMAT_VERSION}.0.0")

  def __init__(
    self, root: pathlib.Path, paths: Sequence[pathlib.Path], **options: Any
  ) -> None:
    self._root, self._paths = root, paths
    self.files: dict[str, tuple[int, int, bool]] = {}
    self.digest = hashlib.sha256(ascii(root.name).encode())
    super().__init__(file_format="array_record", **options)

  def _info(self) -> Any:
    return tfds.core.DatasetInfo(
      builder=self, features=packed.features(), disable_shuffling=True
    )

  def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
    return {"files": self._generate_examples()}

  def _generate_examples(self) -> Iterator:
    number = 0
    for path in self._paths:
      first, size = number, 0
      with path.open("rb") as file:
        while piece := file.read(packed.PIECE):
          yield number, {"data": np.frombuffer(piece, np.uint8)}
          number, size = number + 1, size + len(piece)
          self.digest.update(piece)
      name = path.relative_to(self._root).as_posix()
      self.files[name] = size, first, path.suffix.lower() in _MEDIA
      self.digest.update(ascii((name, size)).encode())


def contents(root: pathlib.Path, read: Callable[[], Any]) -> list[pathlib.Path]:
  """Lists a folder's files, which must hold all the media that `read` opens."""
  opened: set[pathlib.Path] = set()
  packed.watched = opened
  try:
    read()
  finally:
    packed.watched = None
  paths = folders.list_files(root)
  inside = {path.absolute() for path in paths}
  if outside := {path.absolute() for path in opened} - inside:
    raise errors.UserError(
      f"{min(outside)} is not under data.root, so it would not be packed. Move "
      "or link it there. Prepare each part of a mixture by itself."
    )
  return paths


def write(
  folder: pathlib.Path, root: pathlib.Path, paths: Sequence[pathlib.Path]
) -> dict[str, int]:
  """Fills an empty folder, and returns counts of what it holds."""
  with progress.bar(paths, "Packing", unit="file") as bar:
    builder = PackedFiles(root, bar, data_dir=folder)
    built_in.build(builder)
  shards = sorted(pathlib.Path(builder.data_dir).glob("*.array_record*"))
  about = dict(
    format_version=packed.FORMAT_VERSION,
    name=root.name,
    digest=builder.digest.hexdigest()[:16],
    shards=[shard.relative_to(folder).as_posix() for shard in shards],
    files=builder.files,
  )
  files.write(folder / packed.MANIFEST, json.dumps(about))
  size = sum(size for size, _, _ in builder.files.values())
  return dict(files=len(paths), bytes=size, shards=len(shards))
