"""Reads the entries of a knowledge base, from each kind of file."""

from collections.abc import Iterator, Sequence
import pathlib
import re
from typing import Any, NamedTuple

import yaml

from vlm_jax import errors
from vlm_jax.data import feature_cache
from vlm_jax.data import folders
from vlm_jax.data import pickled
from vlm_jax.data import text
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import wikidata

SUFFIXES = frozenset(".bz2 .csv .gz .json .jsonl .pkl .tsv .yaml .yml".split())
MAX_ENTRIES = 10_000_000
_COLUMNS = {
  "label": ("name", "title", "entity"),
  "description": ("definition", "fact", "text"),
}
_DUMP = re.compile(rb'[^{]*\{[^{}]*"type": ?"(item|property)"')

Rows = Iterator[tuple[str, Any, Any]]  # A place, an id or None, and a record.


class Entry(NamedTuple):
  id: str
  label: str
  description: str


def _is_dump(path: pathlib.Path) -> bool:
  with path.open("rb") as file:
    start = file.read(4096)
  labelled = _DUMP.match(start) and b'"labels"' in start
  return path.suffix.lower() in wikidata.OPENERS or bool(labelled)


def _by_id(path: pathlib.Path, content: Any) -> Rows:
  with text.at(path):
    items = (
      content.items() if isinstance(content, dict) else enumerate(content, 1)
    )
  for key, record in items:
    yield (
      f"{path}, item {key}",
      key if isinstance(content, dict) else None,
      record,
    )


def _wordnet(path: pathlib.Path) -> Rows:
  with text.at(path):
    try:
      # This loader makes only strings, lists and maps.
      content = yaml.load(text.read(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
      raise ValueError(f"this is not valid YAML ({error})") from error
  for place, key, synset in _by_id(path, content):
    with text.at(place):
      yield place, key, (synset["members"][0], synset["definition"][0])


def _rows(path: pathlib.Path) -> Rows:
  suffix = path.suffix.lower()
  if suffix in (".csv", ".tsv"):
    return ((at, None, row) for at, row in text.table(path, _COLUMNS))
  if suffix == ".jsonl":
    return ((at, None, row) for at, row in text.json_records(path))
  if suffix in (".yaml", ".yml"):
    return _wordnet(path)
  if suffix in (".json", ".pkl"):
    return _by_id(
      path, (pickled.load if suffix == ".pkl" else text.read_json)(path)
    )
  raise errors.UserError(f"{path} is none of {', '.join(sorted(SUFFIXES))}.")


def _entry(key: Any, record: Any) -> Entry:
  if isinstance(record, dict):
    record = {name.lower(): value for name, value in record.items()}
    key = record.get("id") or key
    record = record["label"], record["description"] or ""
  if isinstance(record, str) or not all(isinstance(x, str) for x in record):
    raise ValueError("a label and a description must be texts")
  label, description = (" ".join(x.split()).encode().decode() for x in record)
  return Entry(str(key or ""), label, description)


def _file(
  path: pathlib.Path, roots: Sequence[str], instances: bool
) -> Iterator[Entry]:
  if _is_dump(path):
    key = ("dump", feature_cache.identity(path), tuple(roots), instances)
    found = feature_cache.remember_json(
      key, lambda: wikidata.read(path, roots, instances)
    )
    progress.say(f"{path} has {len(found):,} entities of the categories.")
    yield from map(Entry._make, found)
    return
  for place, name, record in _rows(path):
    with text.at(place):
      yield _entry(name, record)


def read(
  paths: Sequence[pathlib.Path],
  roots: Sequence[str] = wikidata.ROOTS,
  instances: bool = False,
) -> list[Entry]:
  """Reads files and folders. Entries with the same words count once."""
  found: dict[tuple[str, str], Entry] = {}
  for path in paths:
    if not path.exists():
      raise errors.UserError(f"There is no file at {path}.")
    for file in folders.list_files(path, SUFFIXES) if path.is_dir() else [path]:
      for entry in _file(file, roots, instances):
        found.setdefault((entry.label, entry.description), entry)
        if len(found) > MAX_ENTRIES:
          raise errors.UserError(f"The limit is {MAX_ENTRIES:,} entries.")
  found.pop(("", ""), None)  # A blank row.
  if not found:
    raise errors.UserError(f"There are no entries in {paths[0]}.")
  return list(found.values())
