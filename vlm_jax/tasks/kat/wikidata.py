"""Picks the entities of some categories out of a Wikidata dump, in one pass."""

import bz2
from collections.abc import Iterator, Sequence
import contextlib
import functools
import gzip
import json
import pathlib
import sqlite3
import tempfile
from typing import Any
import zlib

from vlm_jax import cache
from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.reporting import progress

# Role, point of interest, tool, vehicle, animal, clothing, company and sport.
ROOTS = tuple("Q214339 Q960648 Q39546 Q42889 Q729 Q11460 Q783794 Q349".split())
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
MAX_LINE = 64 * 2**20
_SUBCLASS, _INSTANCE = "P279", "P31"

_WITHIN = """
with recursive classes(id) as (
  select value from json_each(?)
  union select child from edges join classes on parent = id where subclass
)
select * from entities where id in classes or id in (
  select child from edges where not subclass and parent in classes
) order by rowid
"""


def _entities(path: pathlib.Path) -> Iterator[tuple[str, Any]]:
  opener = OPENERS.get(path.suffix.lower(), open)
  try:
    with opener(path, "rt", encoding="utf-8-sig") as file:
      lines = iter(functools.partial(file.readline, MAX_LINE), "")
      bar = progress.bar(lines, "Reading the dump", unit="line")
      for number, line in enumerate(bar, 1):
        place = f"{path}, line {number}"
        if len(line) == MAX_LINE:
          raise errors.UserError(f"{place} is over the limit of 64 MiB.")
        if line := line.strip().strip("[],"):
          yield place, text.parse_json(place, line)
  except (EOFError, OSError, UnicodeError, zlib.error) as error:
    raise errors.UserError(f"Cannot read {path}: {error}.") from error


def _parents(entity: Any, relation: str) -> list[str]:
  # Wikidata writes an empty map as an empty list.
  claims = (entity.get("claims") or {}).get(relation, ())
  snaks = (c["mainsnak"] for c in claims if c.get("rank") != "deprecated")
  values = (s["datavalue"]["value"] for s in snaks if s["snaktype"] == "value")
  return [value.get("id") or f"Q{value['numeric-id']}" for value in values]


def read(
  path: pathlib.Path, roots: Sequence[str], instances: bool
) -> list[tuple[str, str, str]]:
  """Returns the id, label and description of the roots and their subclasses.

  Which entities those are is known only at the end, so the others wait on disk.

  Args:
    path: A dump, plain or compressed.
    roots: The categories' ids.
    instances: Whether to add the instances of all those classes.
  """
  relations = (_SUBCLASS, _INSTANCE) if instances else (_SUBCLASS,)
  with (
    tempfile.TemporaryDirectory(dir=cache.folder("dumps")) as folder,
    contextlib.closing(sqlite3.connect(f"{folder}/dump.db")) as store,
  ):
    store.executescript(
      "pragma journal_mode = off; create table edges(child, parent, subclass);"
      "create table entities(id primary key, label, description);"
    )
    for place, entity in _entities(path):
      with text.at(place):
        name = entity["id"]
        edges = [
          (name, parent, relation == _SUBCLASS)
          for relation in relations
          for parent in _parents(entity, relation)
        ]
        words = [
          (entity.get(part) or {}).get("en", {}).get("value", "").strip()
          for part in ("labels", "descriptions")
        ]
      store.executemany("insert into edges values (?, ?, ?)", edges)
      if all(words) and (edges or name in roots):
        store.execute(
          "insert or ignore into entities values (?, ?, ?)", (name, *words)
        )
    store.execute("create index by_parent on edges(parent)")
    return store.execute(_WITHIN, [json.dumps(list(roots))]).fetchall()
