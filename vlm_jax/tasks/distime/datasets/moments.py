"""Reads users' own annotations: JSON Lines, a JSON list or a table."""

import dataclasses
import pathlib
import re
from typing import Any

from vlm_jax.data import text
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records

_COLUMNS = {
  "video": ("vid", "video_id", "video_name", "file", "filename", "path"),
  "start": ("start_time", "begin"),
  "end": ("end_time", "stop"),
  "query": ("sentence", "description", "caption", "text"),
}
_ROLES = (("human", "user"), ("gpt", "assistant"))
_PAPER = prompts.WORDINGS["paper"]
_RETRIEVAL = re.compile(re.escape(_PAPER.ground).replace(r"\{\}", "(.*)"), re.S)


def lower_keys(row: Any) -> dict[str, Any]:
  if not isinstance(row, dict):
    raise ValueError("this is not a JSON object")
  folded = {key.strip().lower(): value for key, value in row.items()}
  if len(folded) < len(row):
    raise ValueError("two of its keys differ only in letter case")
  return folded


def video_name(row: dict[str, Any]) -> str:
  return records.name(row["video"] if "video" in row else row["vid"])


def query_id(value: Any) -> Any:
  """Reads 7, 7.0 and "7" alike; any other id stays as it is."""
  whole = re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0)?", str(value).strip())
  return int(whole[1]) if whole else value


def _flat_spans(times: Any) -> list[records.Span]:
  if not isinstance(times, list) or len(times) % 2:
    raise ValueError("tgt must list a start and an end for each span")
  return [records.span(times[i : i + 2]) for i in range(0, len(times), 2)]


def _conversation(
  place: str, video: str, row: dict[str, Any]
) -> records.Record:
  """Reads the official layout; the video always comes before the first turn."""
  spans, texts = _flat_spans(row.get("tgt") or []), []
  for index, turn in enumerate(map(lower_keys, row["conversations"])):
    if turn["from"].lower() not in _ROLES[index % 2]:
      raise ValueError("its turns must be from human and gpt in turn")
    if not records.sentence(turn["value"]):
      raise ValueError("one of its turns is empty")
    texts.append(turn["value"])
  if not texts or len(texts) % 2:
    raise ValueError("its last turn must be from gpt")
  texts[0] = texts[0].replace("<video>", "", 1)
  if (count := sum(t.count(records.STAMP) for t in texts)) != len(spans):
    raise ValueError(
      f"it has {count} {records.STAMP} but {len(spans)} spans in tgt"
    )
  turns, rest = [], spans
  for said in texts:
    parts = said.strip().split(records.STAMP)
    turns.append(records.interleave(parts, rest[: len(parts) - 1]))
    rest = rest[len(parts) - 1 :]
  clip = records.span(row["clip"]) if row.get("clip") else None
  asked = _RETRIEVAL.fullmatch(texts[0].strip())
  if asked and not clip and texts[1:] == [records.STAMP.join(_PAPER.found)]:
    # As a query it is learned in the model's own wording, which `predict` uses.
    return records.Moment(
      place, video, tuple(spans), records.sentence(asked[1]), None
    )
  return records.Conversation(place, video, tuple(spans), tuple(turns), clip)


def _record(place: str, row: dict[str, Any]) -> records.Record:
  video = video_name(row)
  if "conversations" in row and "query" not in row:
    return _conversation(place, video, row)
  if "tgt" in row:
    spans = _flat_spans(row["tgt"])
  else:
    spans = [records.span(span) for span in row["relevant_windows"]]
  query = records.sentence(row["query"])
  return records.Moment(
    place, video, tuple(spans), query, query_id(row.get("qid"))
  )


def _table(path: pathlib.Path) -> list[records.Record]:
  """Rows with one video and query are occurrences of one event."""
  found: dict[tuple[str, str], records.Moment] = {}
  spans: dict[tuple[str, str], list[records.Span]] = {}
  for place, row in text.table(path, _COLUMNS):
    with text.at(place):
      key = records.name(row["video"]), records.sentence(row["query"])
      start, end = records.span((row["start"], row["end"]))
    # A row that is at fault stands alone, so that the message names its line.
    own = key if start <= end else (place, "")
    found.setdefault(own, records.Moment(place, key[0], (), key[1], None))
    spans.setdefault(own, []).append((start, end))
  return [
    dataclasses.replace(m, spans=tuple(spans[k])) for k, m in found.items()
  ]


def read(path: pathlib.Path, split: str = "") -> list[Any]:
  """Returns moments and conversations. A query with no `qid` gets its index."""
  del split
  items = []
  if path.suffix.lower() in (".csv", ".tsv"):
    items = _table(path)
  else:
    for place, row in text.json_records(path):
      with text.at(place):
        items.append(_record(place, lower_keys(row)))
  return [
    dataclasses.replace(item, id=index)
    if isinstance(item, records.Moment) and item.id is None
    else item
    for index, item in enumerate(items)
  ]
