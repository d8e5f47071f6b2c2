"""Finds the files that annotations name."""

import collections
from collections.abc import Collection, Iterable
import itertools
import os
import pathlib
from typing import Any
import unicodedata

from vlm_jax import errors
from vlm_jax.data import packed


def data_root(
  config: Any, readers: Collection[str], built_in: Collection[str]
) -> pathlib.Path | None:
  """Checks a `data` section's name and root. Built-in data has no folder."""
  name, root = config.name, config.root
  if name in built_in:
    if root:
      raise errors.UserError(
        f"data.root is set, but data.name is the built-in {name}. Set it to "
        f"one of {', '.join(readers)}."
      )
    return None
  if name not in readers:
    raise errors.UserError(
      f"data.name is {name!r}; use one of {', '.join([*readers, *built_in])}."
    )
  folder = packed.root(root)
  if not (root and folder.is_dir()):
    raise errors.UserError(
      f"data.root is {root!r}; set it to the folder of the {name} data."
    )
  return folder


def list_files(
  root: pathlib.Path, suffixes: frozenset[str] | None = None
) -> list[pathlib.Path]:
  """Lists all files, or some kinds, at any depth, hidden ones aside."""
  found, seen = [], set()
  for folder, subfolders, names in os.walk(root, followlinks=True):
    seen.add(os.path.realpath(folder))
    subfolders[:] = [
      name
      for name in sorted(subfolders)
      if name[0] != "." and os.path.realpath(f"{folder}/{name}") not in seen
    ]
    found += [
      pathlib.Path(folder, name)
      for name in sorted(names)
      if name[0] != "."
      and (not suffixes or os.path.splitext(name)[1].lower() in suffixes)
    ]
  return found


def any_case(pattern: str) -> str:
  """Returns a glob pattern that matches in either letter case."""
  return "".join(f"[{c}{c.swapcase()}]" if c.isalpha() else c for c in pattern)


def first(root: pathlib.Path, *patterns: str) -> pathlib.Path | None:
  """Returns the first match in any letter case, in a folder or one below it."""
  for pattern, depth in itertools.product(patterns, ("", "*/")):
    for path in sorted(root.glob(depth + any_case(pattern))):
      if path.name[0] != ".":
        return path
  return None


def fold(name: str) -> str:
  """Returns a name in the form in which names are compared."""
  # macOS stores accents decomposed, and Windows users type backslashes.
  return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


class Index:
  """Looks files up by name, with or without their folders and suffix."""

  def __init__(self, root: pathlib.Path, paths: Iterable[pathlib.Path]) -> None:
    self._root = root
    self._files = collections.defaultdict(list)
    for path in paths:
      parts = path.relative_to(root.parent).parts
      for tail in ("/".join(parts[i:]) for i in range(len(parts))):
        for name in {tail, tail.removesuffix(path.suffix)}:
          self._files[fold(name)].append(path)

  @classmethod
  def of(cls, root: pathlib.Path, suffixes: frozenset[str]) -> Index:
    return cls(root, list_files(root, suffixes))

  def find(self, place: str, name: str, *aliases: str) -> pathlib.Path:
    """Returns the one file with this name, or else with one of the aliases."""
    for folder in (self._root, self._root.parent):
      if os.path.isfile(folder / name):
        return folder / name
    for key in (name, *aliases):
      paths = self._files.get(fold(key), [])
      exact = [path for path in paths if key in (path.name, path.stem)]
      if len(exact or paths) == 1:
        return (exact or paths)[0]
      if paths:
        raise errors.UserError(
          f"{place}: {name!r} could be {paths[0]} or {paths[1]}. Give its "
          "folder and suffix."
        )
    raise errors.UserError(
      f"{place}: there is no file for {name!r} under {self._root}."
    )
