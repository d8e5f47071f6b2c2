"""Implicit knowledge: what other models guess, and why."""

from collections.abc import Iterator, Sequence
import dataclasses
import itertools
import json
import pathlib
import re

import ml_collections
import numpy as np

from vlm_jax import files
from vlm_jax import processes
from vlm_jax.backbones import weights
from vlm_jax.data import feature_cache
from vlm_jax.data import text
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import accuracy
from vlm_jax.tasks.kat import crops
from vlm_jax.tasks.kat import embedder as embedder_lib
from vlm_jax.tasks.kat import generators
from vlm_jax.tasks.kat import records

_CAPTION = "Describe this picture in one short sentence."
_BRIEFLY = "\nAnswer with a single word or phrase."
_INSTRUCTION = "Answer each question from its context, in a word or two."
_SHOTS, _VECTORS = "examples.json", "examples.safetensors"


@dataclasses.dataclass(frozen=True)
class Shot:
  """A training question, as a prompt shows it."""

  picture: str  # A digest of the file.
  question: str
  caption: str
  answer: str


def _line(reply: str) -> str:
  return " ".join(reply.strip().split("\n")[0].split())


def _short(reply: str) -> str:
  return re.sub(r"[.,!]+$", "", _line(reply)).lower()


def _block(caption: str, question: str) -> str:
  return f"Context: {caption}\n===\nQ: {question}\nA:"


def _prompt(question: str, caption: str, shots: Sequence[Shot]) -> str:
  blocks = [f"{_block(s.caption, s.question)} {s.answer}\n" for s in shots]
  return "\n===\n".join([_INSTRUCTION, *blocks, _block(caption, question)])


class Proposer:
  """Asks a model that sees the picture, and one that reads its caption."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    embedder: embedder_lib.Embedder,
    windows: crops.Windows,
  ) -> None:
    self._config, self._embedder = config.model.implicit, embedder
    self._windows = dataclasses.replace(windows, whole=True)
    endpoint = config.knowledge.endpoint, config.knowledge.endpoint_model
    self._seeing, self._reading = (
      source
      and generators.Generator(source, embedder.dtype, endpoint, sees=sees)
      for source, sees in ((self._config.vlm, True), (self._config.lm, False))
    )
    self.shots: list[Shot] = []
    self._vectors = np.zeros((0, 0), np.float32)

  def _look(
    self, questions: Sequence[records.Question]
  ) -> list[records.Implicit]:
    """Returns the guesses of the model that sees, with its captions."""
    requests = [
      generators.Request(
        (_CAPTION, q.text + _BRIEFLY)[: 1 + self._config.vlm_answers], q.image
      )
      for q in questions
    ]
    return [
      records.Implicit(
        _short("".join(guess)), re.split(r"(?<=\.)\s", _line(caption))[0]
      )
      for caption, *guess in self._seeing(requests, "Captioning")
    ]

  def _keys(self, questions: Sequence[records.Question]) -> np.ndarray:
    """Returns vectors whose products add two questions' two similarities."""
    words = self._embedder.texts([question.text for question in questions])
    bar = progress.bar(questions, "Encoding pictures", unit="question")
    pictures = [self._embedder.crops(q.image, self._windows)[0] for q in bar]
    return np.hstack([np.stack([*words]), pictures])

  def _examples(
    self, questions: Sequence[records.Question]
  ) -> Iterator[tuple[Shot, np.ndarray]]:
    shots = [
      Shot(
        feature_cache.content_digest(q.image),
        q.text,
        seen.evidence,
        accuracy.vote(q.answers),
      )
      for q, seen in zip(questions, self._look(questions), strict=True)
    ]
    return zip(shots, self._keys(questions), strict=True)

  def learn(self, questions: Sequence[records.Question]) -> None:
    """Takes the training questions as examples; every process must call it."""
    if self._reading and self._config.shots:
      pairs = processes.spread(self._examples, questions)
      shots, keys = zip(*pairs, strict=True)
      self.shots, self._vectors = list(shots), np.stack(keys)

  def _nearest(self, question: records.Question, key: np.ndarray) -> list[Shot]:
    """Returns examples, most alike first, and never the question itself."""
    own = feature_cache.content_digest(question.image), question.text
    found: list[Shot] = []
    wanted = self._config.shots * self._config.prompts
    for index in np.argsort(-(self._vectors @ key), kind="stable"):
      if len(found) == wanted:
        break
      shot = self.shots[index]
      found += [shot] * ((shot.picture, shot.question) != own)
    return found

  def _groups(
    self, questions: Sequence[records.Question]
  ) -> list[list[tuple[Shot, ...]]]:
    """Returns the examples of each prompt of each question."""
    if not (self.shots and self._reading):
      return [[()] * bool(self._reading)] * len(questions)
    size = self._config.shots or 1
    return [
      [*itertools.batched(shots, size, strict=False)] or [()]
      for shots in map(
        self._nearest, questions, self._keys(questions), strict=True
      )
    ]

  def _read(
    self, asked: Sequence[tuple[str, str, Sequence[Shot]]]
  ) -> Iterator[records.Implicit]:
    """Guesses from each question, caption and examples, and gives a reason."""

    def ask(prompts: list[str], title: str) -> list[str]:
      requests = [generators.Request((prompt,)) for prompt in prompts]
      return [reply for [reply] in self._reading(requests, title)]

    answers = [*map(_short, ask([_prompt(*a) for a in asked], "Guessing"))]
    whys = [
      f"{question.rstrip('?')}? {answer}. This is because"
      for (question, *_), answer in zip(asked, answers, strict=True)
    ]
    reasons = map(_line, ask(whys, "Giving reasons"))
    yield from map(records.Implicit, answers, reasons, strict=True)

  def __call__(
    self, questions: Sequence[records.Question]
  ) -> list[tuple[records.Implicit, ...]]:
    """Returns each question's candidates."""
    looks, groups = self._look(questions), self._groups(questions)
    guesses = self._read(
      [
        (question.text, seen.evidence, shots)
        for question, seen, own in zip(questions, looks, groups, strict=True)
        for shots in own
      ]
    )
    return [
      (*[seen] * self._config.vlm_answers, *itertools.islice(guesses, len(own)))
      for seen, own in zip(looks, groups, strict=True)
    ]

  def save(self, folder: pathlib.Path) -> None:
    if self.shots:
      files.write(folder / _SHOTS, json.dumps([*map(vars, self.shots)]))
      weights.save({"keys": self._vectors}, folder / _VECTORS)

  def reopen(self, folder: pathlib.Path) -> None:
    if (folder / _SHOTS).exists():
      with text.at(folder / _SHOTS):
        self.shots = [Shot(**row) for row in text.read_json(folder / _SHOTS)]
        self._vectors = weights.open_checkpoint([folder / _VECTORS])["keys"]()
