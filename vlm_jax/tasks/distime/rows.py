"""Packs a video and several dialogues about it into one row of arrays.

The video and whatever else the dialogues begin with is stored, and run, once.
"""

from collections.abc import Sequence
import dataclasses
from typing import Any, NamedTuple

from flax import struct
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import generation
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records

MAX_TOKENS = 16384  # Of a video and one dialogue.

Array = Any  # NumPy's on the host, and JAX's inside the model.


@struct.dataclass
class Inputs:
  """What the model reads. Shapes omit the batch; times are fractions."""

  tokens: Array  # [L].
  streams: Array  # [L], as `generation` numbers them.
  positions: Array  # [L].
  visual: Array  # [T, n, D].
  frame_times: Array  # [T].
  stamps: Array  # [S, 2], for the time tokens in order.
  read_at: Array  # [R], the tokens whose states are read as spans.


@struct.dataclass
class Targets:
  """What the model should say. Within a dialogue, weights sum to 1 or 0."""

  label_at: Array  # [N], the token before each label.
  labels: Array  # [N].
  label_weights: Array  # [N].
  bounds: Array  # [R, 2].
  span_weights: Array  # [R].
  shown: Array  # [R, T], whether each frame shows the event.
  shown_weights: Array  # [R].
  count: Array  # [], of dialogues.


class Size(NamedTuple):
  """The room that a row needs, or has."""

  tokens: int
  labels: int
  spans: int


def _pad(values: Sequence, length: int, dtype: type, *tail: int) -> np.ndarray:
  array: np.ndarray = np.zeros((length, *tail), dtype)
  array[: len(values)] = np.reshape(values, (-1, *tail))
  return array


class Packer:
  """Lays rows out behind one opening."""

  def __init__(self, opening: Sequence[int], stamp: int) -> None:
    self._opening, self._stamp = list(opening), stamp

  def _split(
    self, dialogues: Sequence[prompts.Dialogue], train: bool
  ) -> tuple[int, list[Sequence[int]]]:
    """Returns how many tokens are shared, and the rest of each dialogue."""
    # A last token that is a label is predicted, and never read.
    fed = [
      d.tokens[: len(d.tokens) - (train and d.labelled[-1])] for d in dialogues
    ]
    shared = 0
    for column in zip(*(tokens[:-1] for tokens in fed), strict=False):
      if len(set(column)) > 1 or column[0] == self._stamp:
        break
      shared += 1
    return shared, [tokens[shared:] for tokens in fed]

  def measure(
    self, dialogues: Sequence[prompts.Dialogue], *, train: bool
  ) -> Size:
    shared, rests = self._split(dialogues, train)
    return Size(
      len(self._opening) + shared + sum(map(len, rests)),
      sum(sum(d.labelled) for d in dialogues),
      sum(max(len(d.stamps), 1) for d in dialogues),
    )

  def check_length(self, dialogue: prompts.Dialogue, place: str) -> None:
    if (length := len(self._opening) + len(dialogue.tokens)) > MAX_TOKENS:
      raise errors.UserError(
        f"{place} takes {length:,} tokens, {len(self._opening):,} of them for "
        f"the video; the limit is {MAX_TOKENS:,}. Shorten the text, or lower "
        "model.num_frames or model.token_side."
      )

  def _inputs(
    self,
    dialogues: Sequence[prompts.Dialogue],
    visual: np.ndarray,
    frame_times: np.ndarray,
    size: Size,
    train: bool,
  ) -> tuple[Inputs, list[np.ndarray]]:
    """Also returns where in the row each dialogue's tokens are."""
    shared, rests = self._split(dialogues, train)
    tokens = self._opening + list(dialogues[0].tokens[:shared])
    prefix = len(tokens)
    streams = np.full(size.tokens, generation.PADDING, np.int32)
    streams[:prefix] = 0
    positions, places = list(range(prefix)), []
    for number, rest in enumerate(rests, 1):
      own = np.arange(len(rest)) + len(tokens)
      places.append(np.r_[prefix - shared : prefix, own])
      streams[own] = number
      tokens += rest
      positions += range(prefix, prefix + len(rest))
    inputs = Inputs(
      _pad(tokens, size.tokens, np.int32),
      streams,
      _pad(positions, size.tokens, np.int32),
      visual,
      np.asarray(frame_times, np.float32),
      _pad([s for d in dialogues for s in d.stamps], size.spans, np.float32, 2),
      _pad([own[-1] for own in places], size.spans, np.int32),
    )
    return inputs, places

  def asking(
    self,
    dialogues: Sequence[prompts.Dialogue],
    visual: np.ndarray,
    frame_times: np.ndarray,
    size: Size,
    count: int,
  ) -> Inputs:
    """Returns a row with room for `count` prompts, read at their ends."""
    inputs, _ = self._inputs(dialogues, visual, frame_times, size, False)
    return dataclasses.replace(inputs, read_at=inputs.read_at[:count])

  def example(
    self,
    dialogues: Sequence[prompts.Dialogue],
    visual: np.ndarray,
    frame_times: np.ndarray,
    size: Size,
  ) -> tuple[Inputs, Targets]:
    """Returns a training row. Only the assistant's time tokens are read."""
    inputs, places = self._inputs(dialogues, visual, frame_times, size, True)
    labels: list[tuple[int, int, float]] = []
    reads: list[tuple[int, records.Span, float, np.ndarray, float]] = []
    for d, own in zip(dialogues, places, strict=True):
      said = np.flatnonzero(d.labelled)
      labels += [(own[i - 1], d.tokens[i], 1 / len(said)) for i in said]
      at = np.flatnonzero(np.equal(d.tokens, self._stamp))
      asked = [
        (i, s) for i, s in zip(at, d.stamps, strict=True) if d.labelled[i]
      ]
      for index, span in asked:
        starts, ends = np.transpose(d.occurrences or [span])[..., None]
        shown = ((starts <= frame_times) & (frame_times <= ends)).any(0)
        weight = 1 / len(asked)
        reads.append((own[index - 1], span, weight, shown, weight))
      if d.occurrences == ():
        reads.append((own[-1], (0, 1), 0, np.zeros(len(frame_times)), 1))

    def label(field: int, dtype: type) -> np.ndarray:
      return _pad([item[field] for item in labels], size.labels, dtype)

    def read(field: int, dtype: type, *tail: int) -> np.ndarray:
      return _pad([item[field] for item in reads], size.spans, dtype, *tail)

    targets = Targets(
      label_at=label(0, np.int32),
      labels=label(1, np.int32),
      label_weights=label(2, np.float32),
      bounds=read(1, np.float32, 2),
      span_weights=read(2, np.float32),
      shown=read(3, np.float32, len(frame_times)),
      shown_weights=read(4, np.float32),
      count=np.array(len(dialogues), np.float32),
    )
    return dataclasses.replace(inputs, read_at=read(0, np.int32)), targets
