"""Writes a question's knowledge as passages, and packs their tokens in rows."""

from collections.abc import Sequence
import dataclasses
from typing import Any

from flax import struct
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import t5
from vlm_jax.backbones import tokenizer as tokenizer_lib
from vlm_jax.tasks.kat import records

_MATCH = "match {rank}: {sentence}"
_GUESS = "candidate: {candidate} evidence: {evidence}"
# The wordings of an entry and of a guess. The reader is blind to the passages'
# order, so only a rank tells it the best entry, or which model made a guess.
MARKERS = {
  "numbered": (_MATCH, "candidate {rank}: {candidate} evidence: {evidence}"),
  "ranked": (_MATCH, _GUESS),
  "paper": ("entity: {label} description: {description}", _GUESS),
  "release": ("title: {label} context: {sentence}", _GUESS),
}
PADDING = -1
_ROW = 128
_FEWEST_WORDS = 8  # Tokens that the question must leave for knowledge.


@struct.dataclass
class Packed:
  """Passages side by side in rows, as [R, L] or [B, R, L]."""

  tokens: Any
  passages: Any  # Each token's passage, or `PADDING`.
  places: Any  # Its place if the passages were padded and joined.


@dataclasses.dataclass(frozen=True)
class Packer:
  """Turns knowledge into the reader's input."""

  tokenizer: tokenizer_lib.Tokenizer
  markers: str
  limit: int  # Tokens in a passage.
  joined: bool  # Whether all knowledge is one passage.
  official: bool  # Whether passages lack their end token, as in the release.

  def texts(self, question: str, knowledge: records.Knowledge) -> list[str]:
    """Returns the passages: explicit ones, then implicit ones."""
    entry, guess = MARKERS[self.markers]
    parts = [
      entry.format(rank=rank, sentence=records.sentence(x), **vars(x))
      for rank, x in enumerate(knowledge.explicit, 1)
    ]
    guesses = [
      guess.format(rank=rank, **vars(x))
      for rank, x in enumerate(knowledge.implicit, 1)
    ]
    # When joined, the guesses come first so that the limit spares them.
    parts = [" ".join(guesses + parts)] if self.joined else parts + guesses
    return [f"question: {question} {part}".strip() for part in parts or [""]]

  def check(self, question: str) -> None:
    count = len(self.tokenizer.encode(f"question: {question}"))
    if count > self.limit - _FEWEST_WORDS:
      raise errors.UserError(
        f"The question {question[:40]!r}... has {count} tokens, which leaves "
        f"no room in a passage of {self.limit}. Raise model.passage_tokens."
      )

  def rows(
    self, question: str, knowledge: records.Knowledge
  ) -> list[list[tuple[int, int, int]]]:
    """Fits passages, longest first, into the first row that has room."""
    end = [] if self.official else [t5.STOP]
    passages = [
      self.tokenizer.encode(text)[: self.limit - len(end)] + end
      for text in self.texts(question, knowledge)
    ]
    rows: list[list[tuple[int, int, int]]] = []
    for number, ids in sorted(enumerate(passages), key=lambda x: -len(x[1])):
      room = self.length - len(ids)
      if (row := next((r for r in rows if len(r) <= room), None)) is None:
        rows.append(row := [])
      row += [(x, number, number * self.limit + i) for i, x in enumerate(ids)]
    return rows

  @property
  def length(self) -> int:
    return max(_ROW, self.limit)

  def pack(self, rows: Sequence[Sequence[tuple]], count: int) -> Packed:
    """Fills `rows` out to `count` of them."""
    array = np.full((count, self.length, 3), (t5.START, PADDING, 0), np.int32)
    for target, row in zip(array, rows, strict=False):
      target[: len(row)] = row
    return Packed(*np.moveaxis(array, -1, 0))

  def target(self, answer: str) -> list[int]:
    return [*self.tokenizer.encode(answer), t5.STOP]


def padded(ids: Sequence[int], length: int) -> np.ndarray:
  return np.array([*ids, *[PADDING] * length][:length], np.int32)
