"""Writes that an interruption cannot leave half done."""

from collections.abc import Callable, Iterator
import contextlib
import hashlib
import json
import os
import pathlib
import shutil
import tempfile
from typing import Any
import uuid

from etils import epath
import filelock

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import leases


def write(path: buckets.Path, content: str | bytes) -> None:
  """Replaces a file in one step; several writers may race safely."""
  content = content.encode() if isinstance(content, str) else content
  if buckets.holds(path):  # An object appears whole.
    path.write_bytes(content)
    return
  partial = pathlib.Path(path).with_name(f".{uuid.uuid4().hex}.partial")
  try:
    partial.write_bytes(content)
    os.replace(partial, path)
  except OSError as error:
    raise OSError(error.errno, error.strerror, os.fspath(path)) from error
  finally:
    partial.unlink(missing_ok=True)


def create(path: pathlib.Path, content: str | bytes) -> None:
  """Writes a file unless it exists, so what is cached about it stays valid."""
  if not path.exists():
    write(path, content)


def write_json(path: buckets.Path, value: Any) -> None:
  write(path, json.dumps(value, indent=2) + "\n")


def stem_for(source: pathlib.Path, request: Any) -> str:
  """Names a result, so that no other source or request replaces it."""
  tag = hashlib.sha256(ascii((source.resolve(), request)).encode())
  return f"{source.stem[:50]}_{tag.hexdigest()[:6]}"


@contextlib.contextmanager
def _uploading(path: epath.Path) -> Iterator[pathlib.Path]:
  with tempfile.TemporaryDirectory() as partial:
    yield pathlib.Path(partial)
    if path.exists():
      path.rmtree()
    buckets.copy(pathlib.Path(partial), path)


@contextlib.contextmanager
def _renaming(path: pathlib.Path) -> Iterator[pathlib.Path]:
  partial, old = (path.with_name(f".{path.name}.{s}") for s in ("new", "old"))
  shutil.rmtree(partial, ignore_errors=True)
  partial.mkdir(parents=True)
  try:
    yield partial
    if path.exists():
      shutil.rmtree(old, ignore_errors=True)
      path.rename(old)
    partial.rename(path)
    shutil.rmtree(old, ignore_errors=True)
  finally:
    shutil.rmtree(partial, ignore_errors=True)


def check_empty(output: buckets.Path) -> None:
  """Refuses an --output that holds anything."""
  if output.is_file() or output.is_dir() and any(output.iterdir()):
    raise errors.UserError(f"{output} is not empty. Choose another --output.")


def replacing_folder(
  path: buckets.Path,
) -> contextlib.AbstractContextManager[pathlib.Path]:
  """Gives an empty local folder that takes the place of `path` on success."""
  if buckets.holds(path):
    return _uploading(epath.Path(path))
  return _renaming(pathlib.Path(os.path.abspath(path)))


def create_folder(
  path: pathlib.Path, fill: Callable[[pathlib.Path], None]
) -> None:
  """Has one of several processes make a folder whole, unless it exists."""
  with filelock.FileLock(path.with_name(f".{path.name}.lock")):
    if not path.exists():
      with _renaming(path) as partial:
        fill(partial)


def lock(folder: buckets.Path, busy: str) -> contextlib.AbstractContextManager:
  """Takes a folder for this process, or raises the message `busy`."""
  folder.mkdir(parents=True, exist_ok=True)
  if buckets.holds(folder):
    return leases.hold(folder, errors.UserError(busy))
  try:
    return filelock.FileLock(folder / ".lock").acquire(blocking=False)
  except filelock.Timeout as error:
    raise errors.UserError(busy) from error
