"""Checks users' requests, and puts the answers in their documented form."""

from collections.abc import Iterator, Sequence
import dataclasses
import pathlib
from typing import Any, ClassVar

from vlm_jax import errors
from vlm_jax.data import arrays
from vlm_jax.data import text
from vlm_jax.tasks.distime import answering
from vlm_jax.tasks.distime import records
from vlm_jax.training import protocol

MODES = ("ground", "caption", "answer", "chat")
MAX_CHARACTERS = 100_000  # Of one query or turn.
_PLACEHOLDER = "{span}"


def _checked(query: Any) -> str:
  with text.at("A query"):
    if len(query) > MAX_CHARACTERS:
      raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
    if not records.sentence(query):
      raise ValueError("it is empty; say what to look for")
  return query


def _user_span(value: Any) -> records.Span:
  with text.at(f"The span {value!r}"):
    start, end = records.span(
      value.split("-") if isinstance(value, str) else value
    )
    if not 0 <= start <= end:
      raise ValueError("it must start at 0 or later, and end after it starts")
  return start, end


def _filled(query: str, spans: Sequence[Any]) -> records.Turn:
  parts = query.split(_PLACEHOLDER)
  if len(parts) != len(spans) + 1:
    raise errors.UserError(
      f"The query has {len(parts) - 1} {_PLACEHOLDER} placeholder(s), but "
      f"{len(spans)} span(s) were given."
    )
  return records.interleave(parts, [_user_span(span) for span in spans])


def _results(
  name: arrays.Name,
  labelled: Sequence[tuple[str | None, answering.Answer]],
  mode: str,
  output: protocol.Path | None,
) -> Iterator[dict[str, Any]]:
  written = {}
  if output is not None:
    from vlm_jax.tasks.distime import outputs  # Matplotlib is slow to import.

    written = outputs.write(pathlib.Path(output), labelled)
  for query, answer in labelled:
    result: dict[str, Any] = dict(
      input=name, query=query, text=answer.text, spans=answer.rounded()
    )
    if mode == "caption":
      result["sentences"] = list(answer.sentences)
    if mode == "answer":
      result["answer"] = answer.choice
    yield result | written


@dataclasses.dataclass(frozen=True)
class Predictor:
  """A model ready for a user's own files."""

  form: ClassVar[protocol.Form] = protocol.Form(
    "video", "What to find", "timeline"
  )

  answerer: answering.Answerer

  def _converse(
    self, video: records.Video, conversations: Sequence[Sequence[records.Turn]]
  ) -> list[answering.Answer]:
    for piece in (p for turns in conversations for turn in turns for p in turn):
      if not isinstance(piece, str) and piece[0] > video.duration:
        raise errors.UserError(
          f"The span {piece[0]:g}-{piece[1]:g} starts after {video.path} ends, "
          f"at {video.duration:.1f} s."
        )
    return next(
      self.answerer.reply([(records.View.whole(video), conversations)])
    )

  def chat(
    self,
    path: protocol.Inputs,
    turns: Sequence[Any],
    *,
    fps: float | None = None,
  ) -> dict[str, Any]:
    """Returns the assistant's next `text`, `spans` and `turn`.

    Args:
      path: The video.
      turns: The user's and the assistant's in turn, ending with the user's.
        Each is text, or a list of texts and (start, end) pairs in seconds, as
        the returned `turn` is.
      fps: The video's frame rate, if it is an array.
    """
    if isinstance(turns, str) or len(turns) % 2 == 0:
      raise errors.UserError("Give a list of turns that ends with the user's.")
    read = records.retimed(
      ((turn,) if isinstance(turn, str) else turn for turn in turns), _user_span
    )
    with arrays.videos([path], fps) as (_, [file]):
      [answer] = self._converse(records.Video.open(file), [read])
    return dict(
      text=answer.text, spans=answer.rounded(), turn=list(answer.turn)
    )

  def _dispatch(
    self,
    videos: list[records.Video],
    queries: list[str],
    mode: str,
    options: Sequence[str],
    spans: Sequence[Any],
  ) -> Iterator[list[answering.Answer]]:
    if mode == "caption":
      return ([answer] for answer in self.answerer.caption(videos))
    if mode == "chat":
      asked = [[_filled(query, spans)] for query in queries]
      return (self._converse(video, asked) for video in videos)
    queries = [records.sentence(query) for query in queries]
    if mode == "ground":
      return self.answerer.ground([(video, queries) for video in videos])
    if isinstance(options, str) or not 2 <= len(options) <= records.MAX_OPTIONS:
      raise errors.UserError(
        f"--mode=answer needs 2 to {records.MAX_OPTIONS} --option flags."
      )
    questions = [(query, [*map(_checked, options)]) for query in queries]
    return self.answerer.answer([(video, questions) for video in videos])

  def predict(
    self,
    inputs: protocol.Inputs,
    queries: str | Sequence[str] = (),
    *,
    output: protocol.Path | None = None,
    mode: str = "ground",
    options: Sequence[str] = (),
    spans: Sequence[Any] = (),
    fps: float | None = None,
  ) -> list[dict[str, Any]]:
    """Returns one result for each video and query.

    Args:
      inputs: Video files, or RGB arrays [T, H, W, 3].
      queries: What to find, or the questions. Captioning takes none.
      output: A folder for each video's timeline picture and WebVTT file.
      mode: "ground", "caption", "answer" or "chat".
      options: The choices, to answer.
      spans: (start, end) seconds for each `{span}` of a query, to chat.
      fps: The arrays' frame rate.
    """
    asked = [*map(_checked, protocol.listed(queries))]
    if mode not in MODES:
      raise errors.UserError(f"--mode is {mode!r}; use {', '.join(MODES)}.")
    if bool(asked) == (mode == "caption"):
      need = "takes no" if asked else "needs a"
      raise errors.UserError(f"--mode={mode} {need} --query.")
    for flag, given, own in (
      ("option", options, "answer"),
      ("span", spans, "chat"),
    ):
      if len(given) and mode != own:
        raise errors.UserError(f"--{flag} goes with --mode={own}.")
    results: list[dict[str, Any]] = []
    labels: Sequence[Any] = asked or [None]
    with arrays.videos(inputs, fps) as (names, paths):
      videos = [records.Video.open(path) for path in paths]
      if output is not None:
        pathlib.Path(output).mkdir(parents=True, exist_ok=True)
      answered = self._dispatch(videos, asked, mode, options, spans)
      for name, answers in zip(names, answered, strict=True):
        labelled = list(zip(labels, answers, strict=True))
        results += _results(name, labelled, mode, output)
    return results
