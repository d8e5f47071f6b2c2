"""Does each of the four tasks, for `predict` and `eval` alike."""

from collections.abc import Iterator, Sequence
import dataclasses
import itertools
from typing import Any

import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import engine as engine_lib
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import search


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


@dataclasses.dataclass(frozen=True)
class _Questions:
  """A grounder whose queries are questions."""

  llm: engine_lib.Engine

  def ground(self, requests: Any) -> Iterator[list[grounding.Found]]:
    return self.llm.ground(requests, question=True)


@dataclasses.dataclass(frozen=True)
class Answerer:
  """Without an engine it only grounds."""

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
    newline = not self.config.model.official_missing_newline
    prompt = prompter.dialogue([(prompter.wording.caption,)], newline=newline)
    views = [search.whole_views(self.config, video) for video in videos]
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
      return self._llm.prompter.dialogue(
        records.retimed(
          turns, lambda s: tuple(np.clip(view.fractions(s), 0, 1))
        )
      )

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
