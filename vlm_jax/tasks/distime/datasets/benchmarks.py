"""Readers of the benchmarks' own annotation files."""

from collections.abc import Iterator
import dataclasses
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import moments


def by_video(
  path: pathlib.Path, content: Any
) -> Iterator[tuple[str, str, Any]]:
  """Yields the place, key and value of each member of a JSON object."""
  if not isinstance(content, dict):
    raise errors.UserError(
      f"{path} should hold one JSON object, keyed by video."
    )
  for name, value in content.items():
    yield f"{path}, {name}", name, value


def _events(
  place: str, video: str, spans: Any, sentences: Any
) -> records.Events:
  if len(spans) != len(sentences) or isinstance(sentences, str):
    raise ValueError(
      f"it has {len(spans)} spans but {len(sentences)} sentences"
    )
  return records.Events(
    place,
    records.name(video),
    tuple(map(records.span, spans)),
    tuple(map(records.sentence, sentences)),
  )


def charades_sta(path: pathlib.Path, split: str) -> list[Any]:
  """Reads lines of `VIDEO START END##SENTENCE`."""
  if path.suffix.lower() in (".json", ".jsonl"):
    return moments.read(path, split)
  items = []
  for index, (place, line) in enumerate(text.lines(path)):
    with text.at(place):
      head, marker, query = line.partition("##")
      if not marker or len(head.split()) != 3:
        raise ValueError("a line should read VIDEO START END##SENTENCE")
      video, *times = head.split()
      spans = (records.span(times),)
      items.append(
        records.Moment(place, video, spans, records.sentence(query), index)
      )
  return items


def _timestamps(
  path: pathlib.Path, content: Any, in_frames: bool = False
) -> list[Any]:
  items = []
  for place, video, value in by_video(path, content):
    with text.at(place):
      value = moments.lower_keys(value)
      events = _events(place, video, value["timestamps"], value["sentences"])
      if (rate := text.number(value["fps"]) if in_frames else 1) <= 0:
        raise ValueError("fps must be above 0")
      spans = tuple((start / rate, end / rate) for start, end in events.spans)
      items.append(dataclasses.replace(events, spans=spans))
  return items


def activitynet(path: pathlib.Path, split: str) -> list[Any]:
  return _timestamps(path, text.read_json(path))


def tacos(path: pathlib.Path, split: str) -> list[Any]:
  """Reads ActivityNet's layout with times that count frames."""
  return records.as_moments(
    _timestamps(path, text.read_json(path), in_frames=True)
  )


def youcook2(path: pathlib.Path, split: str) -> list[Any]:
  """Reads YouCook2's own layout, the DisTime release's, or ActivityNet's."""
  content, items = text.read_json(path), []
  if isinstance(content, dict) and "database" in content:
    for place, video, value in by_video(path, content["database"]):
      with text.at(place):
        if value["subset"].lower().startswith(split):
          steps = value["annotations"]
          spans, said = (
            [s[key] for s in steps] for key in ("segment", "sentence")
          )
          items.append(_events(place, video, spans, said))
  elif isinstance(content, dict) and "annotations" in content:
    for number, value in enumerate(content["annotations"], 1):
      with text.at(place := f"{path}, item {number}"):
        said = value["pure_cap"].split(". ")
        items.append(_events(place, value["image_id"], value["segments"], said))
  else:
    items = _timestamps(path, content)
  return items


def nextgqa_spans(path: pathlib.Path) -> dict[str, tuple[records.Span, ...]]:
  """Reads `gsub_SPLIT.json`; returns each question's spans by `VIDEO_QID`."""
  spans = {}
  for place, video, value in by_video(path, text.read_json(path)):
    with text.at(place):
      for qid, found in moments.lower_keys(value)["location"].items():
        spans[f"{video}_{qid}"] = tuple(map(records.span, found))
        if not found:
          raise ValueError(f"question {qid} has no span")
  return spans


def nextgqa_questions(path: pathlib.Path) -> list[records.Question]:
  """Reads the CSV, whose answer is an option's text or its number."""
  names = (
    "video_id",
    "question",
    "answer",
    "qid",
    *(f"a{i}" for i in range(5)),
  )
  items = []
  for place, row in text.table(path, dict.fromkeys(names, ())):
    with text.at(place):
      options = tuple(records.sentence(row[name]) for name in names[4:])
      answer = records.sentence(row["answer"])
      numbers = [str(i) for i in range(len(options))]
      if answer not in (*options, *numbers):
        raise ValueError(f"the answer {answer!r} is none of the options")
      index = options.index(answer) if answer in options else int(answer)
      video, question = (
        records.name(row["video_id"]),
        records.sentence(row["question"]),
      )
      items.append(
        records.Question(
          place, video, (), question, options, index, f"{video}_{row['qid']}"
        )
      )
  return items


def nextgqa(path: pathlib.Path, split: str) -> list[Any]:
  """Joins a CSV of questions with the `gsub_` file of spans beside it."""
  spans_path = path.with_name(f"gsub_{path.stem}.json")
  # The training split has no spans.
  spans = (
    nextgqa_spans(spans_path) if split != "train" or spans_path.exists() else {}
  )
  items = []
  for q in nextgqa_questions(path):
    if split != "train" and q.id not in spans:
      raise errors.UserError(f"{q.place}: {spans_path} has no span for it.")
    items.append(dataclasses.replace(q, spans=spans.get(q.id, ())))
  return items
