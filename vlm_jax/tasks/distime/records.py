"""What annotation files hold. All times are seconds."""

from collections.abc import Callable, Iterable
import dataclasses
import os
import pathlib
from typing import Any

from vlm_jax.data import text
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import spans as spans_lib

Span = spans_lib.Span
Turn = tuple[str | Span, ...]  # Text, and spans that stand as time tokens.

STAMP = "<TIME_STAMP>"
MAX_OPTIONS = 10


@dataclasses.dataclass(frozen=True)
class Record:
  place: str = dataclasses.field(repr=False)  # The file and the line.
  video: str
  spans: tuple[Span, ...]


@dataclasses.dataclass(frozen=True)
class Moment(Record):
  """A query, which each of the spans answers; none does if it is absent."""

  query: str
  id: Any


@dataclasses.dataclass(frozen=True)
class Events(Record):
  """A dense caption: one sentence for each span."""

  sentences: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Question(Record):
  """A multiple-choice question, whose evidence is in any of the spans."""

  question: str
  options: tuple[str, ...]
  answer: int
  id: str


@dataclasses.dataclass(frozen=True)
class Conversation(Record):
  """Turns of the user and the assistant, which hold the spans in order."""

  turns: tuple[Turn, ...]
  clip: Span | None = None  # The part of the file that the times refer to.


@dataclasses.dataclass(frozen=True)
class Video:
  path: pathlib.Path
  duration: float
  fps: float

  @classmethod
  def open(cls, path: str | os.PathLike) -> Video:
    info = video_lib.probe(path)
    return cls(pathlib.Path(path), info.duration, info.fps)


@dataclasses.dataclass(frozen=True)
class View:
  """A part of a video, which the model sees as if it were the whole."""

  video: Video
  start: float
  end: float

  @classmethod
  def whole(cls, video: Video) -> View:
    return cls(video, 0.0, video.duration)

  @classmethod
  def of(cls, video: Video, clip: Span | None) -> View:
    start, end = clip or (0.0, video.duration)
    return cls(video, start, min(end, video.duration))

  def fractions(self, span: Span) -> Span:
    length = self.end - self.start
    return (span[0] - self.start) / length, (span[1] - self.start) / length

  def seconds(self, fractions: Any) -> Any:
    return self.start + fractions * (self.end - self.start)


# Records by video, in the order of their files.
Split = dict[Video, list[Any]]


def span(value: Any) -> Span:
  """Reads a start and an end; their order is checked with the dataset."""
  if not isinstance(value, list | tuple) or len(value) != 2:
    raise ValueError(f"{value!r} is not a span; write [start, end]")
  return text.seconds(value[0]), text.seconds(value[1])


def sentence(value: Any) -> str:
  if not isinstance(value, str):
    raise ValueError(f"{value!r} is not text")
  value.encode()  # Fails on half a surrogate pair, which JSON can spell.
  return " ".join(value.split())


def name(value: Any) -> str:
  """Reads a video's name, which a spreadsheet may have made a number."""
  if type(value) not in (str, int) or not str(value).strip():
    raise ValueError(f"{value!r} is not the name of a video")
  return str(value).strip()


def interleave(parts: list[str], spans: list[Span]) -> Turn:
  """Returns the turn that has a span between each two parts of text."""
  pieces: list[str | Span] = [parts[0]]
  for between, part in zip(spans, parts[1:], strict=True):
    pieces += [between, part]
  return tuple(piece for piece in pieces if piece)


def retimed(
  turns: Iterable[Turn], change: Callable[[Span], Span]
) -> tuple[Turn, ...]:
  """Returns the turns with each of their spans changed."""
  return tuple(
    tuple(p if isinstance(p, str) else change(p) for p in turn)
    for turn in turns
  )


def as_moments(records: list[Any]) -> list[Moment]:
  """Makes a query of each sentence of any dense captions."""
  moments = []
  for r in records:
    if isinstance(r, Events):
      moments += [
        Moment(r.place, r.video, (when,), what, f"{r.video}_{index}")
        for index, (when, what) in enumerate(
          zip(r.spans, r.sentences, strict=True)
        )
      ]
    elif isinstance(r, Moment):
      moments.append(r)
  return moments


def as_events(records: list[Any]) -> list[Events]:
  """Makes one dense caption of each video's queries."""
  found: dict[str, list] = {}
  for r in records:
    if isinstance(r, Moment):
      found.setdefault(r.video, []).extend((s, r.query, r) for s in r.spans)
  events = [r for r in records if isinstance(r, Events)]
  for video, items in found.items():
    if items:
      spans, sentences, sources = zip(
        *sorted(items, key=lambda item: item[:2]), strict=True
      )
      events.append(Events(sources[0].place, video, spans, sentences))
  return events
