"""Answers users' requests, for `predict`, `eval` and the library alike."""

from collections.abc import Iterator, Sequence
import dataclasses
import itertools
import os
import pathlib
from typing import Any

import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import engine as engine_lib
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import search
from vlm_jax.training import protocol

MODES = ("ground", "caption", "answer", "chat")
MAX_CHARACTERS = 100_000  # Of one query or turn.
_PLACEHOLDER = "{span}"


@dataclasses.dataclass(frozen=True)
class Answer:
  """One response about one video."""

  video: records.Video
  text: str
  spans: np.ndarray  # [K, 3]: start and end in seconds, and confidence.
  sentences: Sequence[str] = ()  # Of a caption, one for each span.
  choice: int | None = None
  found: grounding.Found | None = None
  turn: records.Turn = ()

  def rounded(self) -> list[list[float]]:
    """Returns the spans to a millisecond, still inside the video."""
    limit = [self.video.duration, self.video.duration, 1]
    return np.minimum(self.spans.round(3), limit).tolist()


def _written(turn: records.Turn) -> str:
  parts = [
    p if isinstance(p, str) else f"\0{p[0]:.1f} - {p[1]:.1f} s" for p in turn
  ]
  return "".join(parts).replace(" \0", " ").replace("\0", " ").strip()


def _turn(texts: Sequence[str], spans: np.ndarray) -> records.Turn:
  return records.interleave(list(texts), [(s, e) for s, e, _ in spans.tolist()])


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


@dataclasses.dataclass(frozen=True)
class Predictor:
  """A model ready for use. Without an engine it only grounds."""

  config: ml_collections.ConfigDict
  finder: search.Search
  engine: engine_lib.Engine | None

  @property
  def _llm(self) -> engine_lib.Engine:
    if self.engine is None:
      raise errors.UserError(
        "The zero-shot model only finds moments. To caption, answer or chat, "
        "give a trained --model."
      )
    return self.engine

  def _found(self, found: grounding.Found) -> Answer:
    around = self.engine.prompter.wording.found if self.engine else ("", "")
    said = _written(_turn(around, found.spans[:1]))
    return Answer(found.view.video, said, found.spans, found=found)

  def ground(self, jobs: Sequence[search.Job]) -> Iterator[list[Answer]]:
    """Finds each video's queries."""
    for results in self.finder(jobs):
      yield [self._found(found) for found in results]

  def _warn_if_cut(self, reply: engine_lib.Reply, video: records.Video) -> None:
    if not reply.complete:
      progress.say(
        f"The text for {video.path} stops at predict.max_new_tokens, "
        f"{self.config.predict.max_new_tokens}."
      )

  def caption(self, videos: Sequence[records.Video]) -> Iterator[Answer]:
    """Describes the events of each video; of a long one, view by view."""
    prompter = self._llm.prompter
    newline = not self.config.predict.official_missing_newline
    prompt = prompter.dialogue([(prompter.wording.caption,)], newline=newline)
    views = [search.scan_views(self.config, video) for video in videos]
    replies = self._llm.generate((tiles, [prompt]) for tiles in views)
    for video, tiles in zip(videos, views, strict=True):
      said: list[str] = []
      events: list[tuple[str, np.ndarray]] = []
      for tile, [reply] in zip(
        tiles, itertools.islice(replies, len(tiles)), strict=True
      ):
        self._warn_if_cut(reply, video)
        said.append(_written(_turn(reply.texts, reply.spans)))
        margin = (tile.end - tile.start) / self.config.model.num_frames
        # Events that ran to the end of the last view may go on in this one.
        ongoing = {t: s for t, s in events if s[1] > tile.start - margin}
        sentences = prompter.sentences(reply.texts)
        for sentence, span in zip(sentences, reply.spans, strict=True):
          if sentence in ongoing and span[0] < tile.start + margin:
            ongoing.pop(sentence)[1] = span[1]
          else:
            events.append((sentence, span))
      spans = np.reshape([span for _, span in events], (-1, 3))
      yield Answer(video, " ".join(said), spans, [t for t, _ in events])

  def answer(
    self,
    jobs: Sequence[tuple[records.Video, Sequence[tuple[str, Sequence[str]]]]],
  ) -> Iterator[list[Answer]]:
    """Finds the evidence for each question, then picks an option from it."""
    llm = self._llm
    finder = dataclasses.replace(self.finder, grounder=_Questions(llm))
    results = finder([(video, [q for q, _ in asked]) for video, asked in jobs])
    for (video, asked), founds in zip(jobs, results, strict=True):
      requests = [
        (records.View(video, *found.spans[0, :2].tolist()), *question)
        for found, question in zip(founds, asked, strict=True)
      ]
      yield [
        Answer(video, f"({i}) {options[i]}", f.spans, choice=i, found=f)
        for i, f, (_, options) in zip(
          llm.choose(requests), founds, asked, strict=True
        )
      ]

  def reply(
    self, jobs: Sequence[tuple[records.View, Sequence[Sequence[records.Turn]]]]
  ) -> Iterator[list[Answer]]:
    """Continues each view's conversations, whose spans are in seconds."""

    def encoded(view: records.View, turns: Sequence[records.Turn]) -> Any:
      def piece(p: str | records.Span) -> Any:
        return (
          p if isinstance(p, str) else tuple(np.clip(view.fractions(p), 0, 1))
        )

      return self._llm.prompter.dialogue([tuple(map(piece, t)) for t in turns])

    requests = (
      ([v], [encoded(v, turns) for turns in all_]) for v, all_ in jobs
    )
    for (view, _), replies in zip(
      jobs, self._llm.generate(requests), strict=True
    ):
      answers = []
      for reply in replies:
        self._warn_if_cut(reply, view.video)
        turn = _turn([reply.texts[0].lstrip(), *reply.texts[1:]], reply.spans)
        answers.append(
          Answer(view.video, _written(turn), reply.spans, turn=turn)
        )
      yield answers

  def _converse(
    self, video: records.Video, conversations: Sequence[Sequence[records.Turn]]
  ) -> list[Answer]:
    for piece in (p for turns in conversations for turn in turns for p in turn):
      if not isinstance(piece, str) and piece[0] > video.duration:
        raise errors.UserError(
          f"The span {piece[0]:g}-{piece[1]:g} starts after {video.path} ends, "
          f"at {video.duration:.1f} s."
        )
    return next(self.reply([(records.View.whole(video), conversations)]))

  def chat(self, path: protocol.Path, turns: Sequence[Any]) -> dict[str, Any]:
    """Returns the assistant's next `text`, `spans` and `turn`.

    Args:
      path: The video.
      turns: The user's and the assistant's in turn, ending with the user's.
        Each is text, or a list of texts and (start, end) pairs in seconds, as
        the returned `turn` is.
    """
    if isinstance(turns, str) or len(turns) % 2 == 0:
      raise errors.UserError("Give a list of turns that ends with the user's.")
    read = [
      tuple(
        p if isinstance(p, str) else _user_span(p)
        for p in ([turn] if isinstance(turn, str) else turn)
      )
      for turn in turns
    ]
    [answer] = self._converse(records.Video.open(path), [read])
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
  ) -> Iterator[list[Answer]]:
    if mode == "caption":
      return ([answer] for answer in self.caption(videos))
    if mode == "chat":
      asked = [[_filled(query, spans)] for query in queries]
      return (self._converse(video, asked) for video in videos)
    queries = [records.sentence(query) for query in queries]
    if mode == "ground":
      return self.ground([(video, queries) for video in videos])
    if isinstance(options, str) or not 2 <= len(options) <= records.MAX_OPTIONS:
      raise errors.UserError(
        f"--mode=answer needs 2 to {records.MAX_OPTIONS} --option flags."
      )
    questions = [(query, [*map(_checked, options)]) for query in queries]
    return self.answer([(video, questions) for video in videos])

  def predict(
    self,
    inputs: protocol.Path | Sequence[protocol.Path],
    queries: str | Sequence[str] = (),
    *,
    output: protocol.Path | None = None,
    mode: str = "ground",
    options: Sequence[str] = (),
    spans: Sequence[Any] = (),
  ) -> list[dict[str, Any]]:
    """Returns one result for each video and query.

    Args:
      inputs: Video files.
      queries: What to find, or the questions. Captioning takes none.
      output: A folder for each video's timeline picture and WebVTT file.
      mode: "ground", "caption", "answer" or "chat".
      options: The choices, to answer.
      spans: (start, end) seconds for each `{span}` of a query, to chat.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    asked = [*map(_checked, [queries] if isinstance(queries, str) else queries)]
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
    videos = [records.Video.open(path) for path in paths]
    if output is not None:
      pathlib.Path(output).mkdir(parents=True, exist_ok=True)
    answered = self._dispatch(videos, asked, mode, options, spans)
    results = []
    for path, answers in zip(paths, answered, strict=True):
      labelled = list(zip(asked or [None], answers, strict=True))
      written = {}
      if output is not None:
        from vlm_jax.tasks.distime import (
          outputs,
        )  # Matplotlib is slow to import.

        written = outputs.write(pathlib.Path(output), labelled)
      for query, answer in labelled:
        result = dict(
          input=os.fspath(path),
          query=query,
          text=answer.text,
          spans=answer.rounded(),
        )
        if mode == "caption":
          result["sentences"] = list(answer.sentences)
        if mode == "answer":
          result["answer"] = answer.choice
        results.append(result | written)
    return results


@dataclasses.dataclass(frozen=True)
class _Questions:
  """A grounder whose queries are questions."""

  llm: engine_lib.Engine

  def ground(self, requests: Any) -> Iterator[list[grounding.Found]]:
    return self.llm.ground(requests, question=True)
