"""Keeps what frozen weights compute, on disk."""

from collections.abc import Callable
import contextlib
import hashlib
import pathlib
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from vlm_jax import cache
from vlm_jax import files

# Raise this when a change of code changes the features.
_VERSION = 1


def digest(params: Any) -> str:
  """Returns a fingerprint of a tree of host arrays."""
  total = hashlib.sha256()
  for path, array in jax.tree.leaves_with_path(params):
    total.update(repr((path, array.shape, array.dtype)).encode())
    total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
  return total.hexdigest()


def remember(key: tuple, compute: Callable[[], np.ndarray]) -> np.ndarray:
  """Returns a stored array, or computes and stores it.

  Args:
    key: All that the result depends on, with a complete `repr`.
    compute: Makes the array.
  """
  name = hashlib.sha256(repr((_VERSION, *key)).encode()).hexdigest()
  entry = cache.folder(f"features/{name[:2]}") / f"{name}.safetensors"
  with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
    return safetensors.numpy.load_file(entry)["features"]
  array = np.ascontiguousarray(compute())
  files.write(entry, safetensors.numpy.save({"features": array}))
  return array


def fetch(
  path: pathlib.Path, key: Any, compute: Callable[[], np.ndarray]
) -> np.ndarray:
  """Remembers an array that also depends on a file, until the file changes."""
  status = path.stat()
  identity = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
  return remember((str(path.resolve()), identity, key), compute)
