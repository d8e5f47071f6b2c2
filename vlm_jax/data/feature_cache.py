"""Keeps what frozen weights compute, on disk."""

from collections.abc import Callable
import contextlib
import functools
import hashlib
import json
import pathlib
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import packed

# Raise this when a change of code changes the features.
_VERSION = 1


def digest(params: Any) -> str:
  """Returns a fingerprint of a tree of host arrays."""
  total = hashlib.sha256()
  for path, array in jax.tree.leaves_with_path(params):
    total.update(repr((path, array.shape, array.dtype)).encode())
    total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
  return total.hexdigest()


def _entry(key: tuple) -> pathlib.Path:
  name = hashlib.sha256(repr((_VERSION, *key)).encode()).hexdigest()
  return cache.folder(f"features/{name[:2]}") / f"{name}.safetensors"


def holds(key: tuple) -> bool:
  return _entry(key).exists()


def remember(key: tuple, compute: Callable[[], np.ndarray]) -> np.ndarray:
  """Returns a stored array, or computes and stores it.

  Args:
    key: All that the result depends on, with a complete `repr`.
    compute: Makes the array.
  """
  entry = _entry(key)
  with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
    return safetensors.numpy.load_file(entry)["features"]
  array = np.ascontiguousarray(compute())
  files.write(entry, safetensors.numpy.save({"features": array}))
  return array


def remember_json(key: tuple, compute: Callable[[], Any]) -> Any:
  """Does the same for a value that JSON can hold."""
  array = remember(
    key, lambda: np.frombuffer(json.dumps(compute()).encode(), np.uint8)
  )
  return json.loads(bytes(array))


def identity(path: pathlib.Path) -> tuple:
  """Returns a key that changes when a file does."""
  status = path.stat()
  return str(path.resolve()), (
    status.st_size,
    status.st_mtime_ns,
    status.st_ctime_ns,
  )


def fetch(
  path: pathlib.Path, key: Any, compute: Callable[[], np.ndarray]
) -> np.ndarray:
  """Remembers an array that also depends on a file, until the file changes."""
  return remember((*identity(path), key), compute)


@functools.lru_cache(2**16)
def _content_digest(path: pathlib.Path, state: tuple) -> str:
  def compute() -> str:
    with packed.open_file(path) as file:
      return hashlib.file_digest(file, "sha256").hexdigest()

  return remember_json(("content", state), compute)


def content_digest(path: pathlib.Path) -> str:
  """Returns a fingerprint of a file, which is read once until it changes."""
  return _content_digest(path, identity(path))
