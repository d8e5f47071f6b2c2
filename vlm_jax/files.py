"""Writes that an interruption cannot leave half done."""

from collections.abc import Iterator
import contextlib
import hashlib
import json
import os
import pathlib
import shutil
from typing import Any
import uuid

import filelock

from vlm_jax import errors


def write(path: pathlib.Path, content: str | bytes) -> None:
  """Replaces a file in one step; several writers may race safely."""
  partial = path.with_name(f".{uuid.uuid4().hex}.partial")
  try:
    partial.write_bytes(
      content.encode() if isinstance(content, str) else content
    )
    os.replace(partial, path)
  finally:
    partial.unlink(missing_ok=True)


def create(path: pathlib.Path, content: str | bytes) -> None:
  """Writes a file unless it exists, so what is cached about it stays valid."""
  if not path.exists():
    write(path, content)


def write_json(path: pathlib.Path, value: Any) -> None:
  write(path, json.dumps(value, indent=2) + "\n")


def stem_for(source: pathlib.Path, request: Any) -> str:
  """Names a result, so that no other source or request replaces it."""
  tag = hashlib.sha256(ascii((source.resolve(), request)).encode())
  return f"{source.stem[:50]}_{tag.hexdigest()[:6]}"


@contextlib.contextmanager
def replacing_folder(path: pathlib.Path) -> Iterator[pathlib.Path]:
  """Yields an empty folder that takes the place of `path` on success."""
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


def lock(folder: pathlib.Path, busy: str) -> contextlib.AbstractContextManager:
  """Takes a folder for this process, or raises the message `busy`."""
  folder.mkdir(parents=True, exist_ok=True)
  try:
    return filelock.FileLock(folder / ".lock").acquire(blocking=False)
  except filelock.Timeout as error:
    raise errors.UserError(busy) from error
