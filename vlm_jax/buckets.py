"""Paths that may be in a bucket, and copies of folders to and from one."""

import hashlib
import os
import pathlib

from etils import epath

from vlm_jax import errors

type Path = pathlib.Path | epath.Path


def holds(path: str | os.PathLike) -> bool:
  """Returns whether a path is a bucket's."""
  return os.fspath(path).startswith(("gs://", "s3://"))


def path(name: str | os.PathLike) -> epath.Path:
  """Reads a user's name for a place on disk or in a bucket."""
  place = epath.Path(name)
  if not holds(place):
    return place.expanduser()
  try:
    place.exists()
  except ImportError as error:
    raise errors.UserError(
      f"{place} needs the `buckets` extra: pip install 'vlm_jax[buckets]'."
    ) from error
  return place


def absolute(place: Path) -> epath.Path:
  return epath.Path(place if holds(place) else os.path.abspath(place))


def names(folder: Path) -> set[str]:
  """Returns what a folder holds, hidden files aside; a missing one is empty."""
  found = folder.iterdir() if folder.is_dir() else ()
  return {entry.name for entry in found if entry.name[0] != "."}


def _files(folder: Path) -> list[str]:
  """Lists deeper files first and `config.json` last: it marks a whole copy."""
  deeper, own = [], []
  for name in sorted(names(folder), key=lambda n: (n == "config.json", n)):
    if (folder / name).is_dir():
      deeper += [f"{name}/{tail}" for tail in _files(folder / name)]
    else:
      own.append(name)
  return deeper + own


def copy(source: Path, target: Path) -> None:
  """Copies a folder's files, in either direction."""
  for name in _files(source):
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    epath.Path(source / name).copy(target / name, overwrite=True)


def fingerprint(folder: epath.Path) -> str:
  """Returns a name that changes when any of a folder's files does."""
  marks = [(f"{folder}/{n}", (folder / n).stat()) for n in _files(folder)]
  return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]
