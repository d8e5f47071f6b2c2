"""Reads annotation files: lines, JSON, JSON Lines and tables."""

from collections.abc import Iterator, Mapping
import contextlib
import csv
import io
import json
import math
import os
import pathlib
import re
from typing import Any

from vlm_jax import buckets
from vlm_jax import errors

MAX_BYTES = 4 * 2**30

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)")


def read(path: buckets.Path) -> str:
  """Returns UTF-8 text, without its byte-order mark and with plain newlines."""
  try:
    if not buckets.holds(path) and os.path.getsize(path) > MAX_BYTES:
      raise errors.UserError(f"{path} is over the 4 GiB limit; split it.")
    return io.TextIOWrapper(io.BytesIO(path.read_bytes()), "utf-8-sig").read()
  except UnicodeDecodeError as error:
    raise errors.UserError(f"{path} is not UTF-8; save it as UTF-8.") from error
  except OSError as error:
    raise errors.UserError(f"Cannot read {path}: {error.strerror}.") from error


@contextlib.contextmanager
def at(place: str | buckets.Path) -> Iterator[None]:
  """Turns a failure to interpret a record into an error that says where."""
  try:
    yield
  except errors.UserError:
    raise
  except KeyError as error:
    raise errors.UserError(f"{place}: the field {error} is missing.") from error
  except RecursionError as error:
    raise errors.UserError(f"{place}: it is nested too deeply.") from error
  except (ValueError, csv.Error) as error:
    raise errors.UserError(f"{place}: {str(error).rstrip('.')}.") from error
  except (AttributeError, IndexError, TypeError) as error:
    raise errors.UserError(
      f"{place}: this is not in the expected layout ({error})."
    ) from error


def lines(path: pathlib.Path) -> Iterator[tuple[str, str]]:
  """Yields the place and the text of each line that is not blank."""
  for number, line in enumerate(read(path).split("\n"), 1):
    if line := line.strip().lstrip("\ufeff"):
      yield f"{path}, line {number}", line


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
  found: dict[str, Any] = {}
  for key, value in pairs:
    if key in found:
      raise ValueError(f"the key {key!r} occurs twice")
    found[key] = value
  return found


def parse_json(place: str | buckets.Path, content: str) -> Any:
  with at(place):
    try:
      return json.loads(content, object_pairs_hook=_distinct)
    except json.JSONDecodeError as error:
      raise ValueError(f"this is not valid JSON ({error})") from error


def read_json(path: buckets.Path) -> Any:
  return parse_json(path, read(path))


def json_records(path: pathlib.Path) -> Iterator[tuple[str, Any]]:
  """Yields the place and value of each JSON line, or item of one JSON list."""
  for index, (place, line) in enumerate(lines(path)):
    if index == 0 and line.startswith("["):
      for number, item in enumerate(read_json(path), 1):
        yield f"{path}, item {number}", item
      return
    yield place, parse_json(place, line)


def table(
  path: pathlib.Path, columns: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[str, dict[str, str]]]:
  """Yields the place and the cells of each row of a CSV or TSV file.

  Args:
    path: The file. Its header is the first row that names every column.
    columns: For each needed column, the other names that it may have. Case,
      spaces and a unit of seconds do not matter.
  """
  content = read(path)
  aliases = {a: name for name, rest in columns.items() for a in (name, *rest)}

  def canonical(cell: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", cell.lower()))
    name = re.sub(r"_(s|secs?|seconds|mm_ss)$", "", name)
    return aliases.get(name, name)

  candidates = (
    (number, delimiter, list(map(canonical, cells)))
    for number, line in enumerate(content.split("\n", 50)[:50], 1)
    for delimiter in ",;\t|"
    for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
  )
  with at(path):
    found = next((c for c in candidates if columns.keys() <= set(c[2])), None)
    if found is None:
      raise ValueError(f"no header row names the columns {', '.join(columns)}")
    skip, delimiter, header = found
    if twice := [name for name in columns if header.count(name) > 1]:
      raise ValueError(f"two columns could be {twice[0]!r}; rename one")
  while not header[-1]:
    header.pop()
  stream = io.StringIO("".join(content.split("\n", skip)[skip:]))
  reader = csv.reader(
    stream, delimiter=delimiter, skipinitialspace=True, strict=True
  )
  while True:
    place = f"{path}, line {skip + reader.line_num + 1}"
    with at(place):
      if (cells := next(reader, None)) is None:
        return
      cells = [cell.strip() for cell in cells]
      if any(cells[len(header) :]):
        raise ValueError(
          f"it has more cells than the header; quote text that holds "
          f"{delimiter!r}"
        )
    if any(cells) and list(map(canonical, cells))[: len(header)] != header:
      cells += [""] * len(header)
      yield place, dict(zip(header, cells, strict=False))


def number(value: Any) -> float:
  """Reads a finite number, which may be written as a string."""
  written = value
  if isinstance(value, str):
    # In 1,234 the comma could be either kind of separator.
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", value.strip()):
      raise ValueError(f"{value!r} is ambiguous; use a decimal point")
    value = value.replace(",", ".")
  with contextlib.suppress(TypeError, ValueError, OverflowError):
    if not isinstance(value, bool) and math.isfinite(float(value)):
      return float(value)
  raise ValueError(f"{written!r} is not a number")


def seconds(value: Any) -> float:
  """Reads a time: a number of seconds, mm:ss or hh:mm:ss."""
  if not (isinstance(value, str) and ":" in value):
    return number(value)
  if not (match := _CLOCK.fullmatch(value.strip().replace(",", "."))):
    raise ValueError(f"{value!r} is not a time; use seconds or mm:ss")
  hours, minutes, rest = (float(part or 0) for part in match.groups())
  return 3600 * hours + 60 * minutes + rest
