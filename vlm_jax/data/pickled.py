"""Reads PyTorch's and NumPy's pickles without running anything in them.

A pickle names the functions that rebuild it. None is imported: those of arrays
and dicts are replaced by ours, and every other by something inert.
"""

from collections.abc import Callable
import functools
import pathlib
import pickle
from typing import Any
import zipfile

import ml_dtypes
import numpy as np

from vlm_jax import errors

_STORAGES = {
  "Float": np.float32,
  "Half": np.float16,
  "BFloat16": ml_dtypes.bfloat16,
  "Double": np.float64,
  "Long": np.int64,
  "Int": np.int32,
  "Short": np.int16,
  "Char": np.int8,
  "Byte": np.uint8,
  "Bool": np.bool_,
}


class _Inert(dict):
  """Stands for any object, and keeps only its items."""

  state: Any = None

  def __init__(self, *args: Any, **_: Any) -> None:
    self.args = args

  def __setstate__(self, state: Any) -> None:
    self.state = state

  def __call__(self, *args: Any) -> _Inert:
    return _Inert(*args)

  def extend(self, _: Any) -> None:
    """Accepts the items of a list-like object."""


class Array:
  """An array whose numbers are read when it is called."""

  def __init__(self, shape: Any = (), read: Any = None) -> None:
    self.shape: tuple[int, ...] = tuple(shape)
    self._read: Callable[[], np.ndarray] = read

  def __setstate__(self, state: tuple) -> None:
    _, shape, dtype, fortran, data = state
    vars(self).update(vars(_numpy(data, dtype, shape, "CF"[bool(fortran)])))

  def __call__(self) -> np.ndarray:
    return self._read()


def _numpy(data: Any, dtype: _Inert, shape: Any, order: str, *_: Any) -> Array:
  kind = np.dtype(dtype.args[0]).newbyteorder(dtype.state[1])
  array = np.frombuffer(data, kind).reshape(shape, order=order)  # type: ignore
  return Array(shape, lambda: array)


def _tensor(
  storage: tuple, offset: int, shape: tuple, strides: tuple, *_: Any
) -> Array:
  path, member, dtype = storage

  def read() -> np.ndarray:
    size = dtype.itemsize
    try:
      with zipfile.ZipFile(path) as archive:
        data = archive.read(member)
      steps = [size * stride for stride in strides]
      # NumPy checks that the view lies inside the data.
      return np.ndarray(shape, dtype, data, size * offset, steps)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
      raise errors.UserError(f"{path} is damaged: {error}.") from error

  return Array(shape, read)


_REBUILDERS: dict[str, Callable] = {
  "_rebuild_tensor_v2": _tensor,
  "_rebuild_parameter": lambda tensor, *_: tensor,
  "_reconstruct": lambda *_: Array(),
  "_frombuffer": _numpy,
  "encode": lambda text, _: text.encode("latin-1"),  # Bytes, in protocol 2.
}


class _Unpickler(pickle.Unpickler):
  path: pathlib.Path
  folder = ""  # Of the archive's members.

  def find_class(self, module: str, name: str) -> Any:
    if module == "torch" and name.removesuffix("Storage") in _STORAGES:
      return name.removesuffix("Storage")
    # Fresh objects, because a pickle can set attributes on what it is given.
    if name in _REBUILDERS:
      return functools.partial(_REBUILDERS[name])
    return type("Inert", (_Inert,), {})

  def persistent_load(self, pid: Any) -> Any:
    _, kind, key, *_ = pid
    return self.path, f"{self.folder}data/{key}", np.dtype(_STORAGES[kind])


def load(path: pathlib.Path) -> Any:
  """Reads a plain pickle, or what PyTorch has saved since version 1.6."""
  try:
    with path.open("rb") as file:
      stream: Any = file
      folder = ""
      if file.peek(2)[:2] == b"PK":
        archive = zipfile.ZipFile(file)
        [name] = [n for n in archive.namelist() if n.endswith("/data.pkl")]
        stream, folder = archive.open(name), name.removesuffix("data.pkl")
      reader = _Unpickler(stream)
      reader.path, reader.folder = path, folder
      return reader.load()
  except Exception as error:  # A damaged pickle can raise anything.
    raise errors.UserError(
      f"Cannot read {path} as a pickle or a PyTorch file: {error}."
    ) from error


def tensors(path: pathlib.Path) -> dict[str, Array]:
  """Lists the tensors of a checkpoint, without reading them."""
  content = load(path)
  for key in ("state_dict", "model"):
    if isinstance(content, dict) and isinstance(content.get(key), dict):
      content = content[key]
  items = content.items() if isinstance(content, dict) else ()
  found = {
    str(name).removeprefix("module."): value
    for name, value in items
    if isinstance(value, Array)
  }
  if not found:
    raise errors.UserError(
      f"{path} holds no named tensors, or is from PyTorch before 1.6."
    )
  return found
