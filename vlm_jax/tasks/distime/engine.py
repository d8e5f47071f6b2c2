"""Runs the model on videos: grounding, generation and multiple choice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
import dataclasses
import functools
import itertools
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import weights
from vlm_jax.data import frame_features
from vlm_jax.data import pipeline
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import model as model_lib
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import sampling
from vlm_jax.training import protocol

# A row's attention grows with the square of its length, so it stays bounded.
_PROMPTS_PER_ROW = 32


@dataclasses.dataclass(frozen=True)
class Reply:
  """Generated text, in the parts before, between and after its spans."""

  texts: list[str]
  spans: np.ndarray  # [K, 3]: start and end in seconds, and confidence.
  complete: bool  # False if it reached `predict.max_new_tokens`.


@dataclasses.dataclass(frozen=True)
class _Row:
  view: records.View
  visual: np.ndarray
  frame_times: np.ndarray
  dialogues: Sequence[prompts.Dialogue]
  last: bool  # Of its view.


class Programs:
  """The compiled functions of weights and a batch; they outlive the weights."""

  def __init__(
    self,
    model: model_lib.DisTime,
    stop: int,
    predict: ml_collections.ConfigDict,
  ) -> None:
    def variables(params: protocol.Params) -> Any:
      return {"params": weights.unflatten(params)}

    def ground(params: protocol.Params, inputs: rows.Inputs) -> Any:
      reading: Any = model.apply(variables(params), inputs, method="ground")
      return grounding.summarise(reading, predict.max_spans)

    def generate(params: protocol.Params, inputs: rows.Inputs) -> Any:
      steps = predict.max_new_tokens
      return model_lib.generate(
        model, variables(params), inputs, stop_token=stop, max_steps=steps
      )

    def next_logits(params: protocol.Params, inputs: rows.Inputs) -> Any:
      return model.apply(variables(params), inputs, method="next_logits")

    self.ground = jax.jit(ground)
    self.generate = jax.jit(generate)
    self.next_logits = jax.jit(next_logits)


@dataclasses.dataclass(frozen=True)
class Engine:
  """A model with its weights. Every method batches, and yields in order."""

  config: ml_collections.ConfigDict
  mesh: jax.sharding.Mesh
  prompter: prompts.Prompter
  packer: rows.Packer
  features: frame_features.FrameFeatures
  programs: Programs
  params: protocol.Params

  def _rows(
    self,
    views: Sequence[records.View],
    dialogues: Sequence[prompts.Dialogue],
    timed_in: records.View | None = None,
  ) -> Iterator[_Row]:
    """Encodes each view once. Frame times are fractions of it or `timed_in`."""
    for dialogue in dialogues:
      self.packer.check_length(dialogue, "A prompt")
    official = self.config.model.official_frames
    choose = sampling.official_frame_times if official else sampling.frame_times
    times = [choose(view, self.config.model.num_frames) for view in views]
    encoded = self.features(views[0].video.path, times)
    for view, when, visual in zip(views, times, encoded, strict=True):
      clock = timed_in or view
      fractions = (when - clock.start) / (clock.end - clock.start)
      for first in range(0, len(dialogues), _PROMPTS_PER_ROW):
        after = first + _PROMPTS_PER_ROW
        yield _Row(
          clock,
          visual,
          fractions,
          dialogues[first:after],
          after >= len(dialogues),
        )

  def _collate(self, fewest: int, group: list[_Row]) -> rows.Inputs:
    sizes = [self.packer.measure(row.dialogues, train=False) for row in group]
    most = max(fewest, *(len(row.dialogues) for row in group))
    count = 1 << (most - 1).bit_length()
    size = rows.Size(
      pipeline.bucket(max(size.tokens for size in sizes), 16),
      0,
      pipeline.bucket(max(count, *(size.spans for size in sizes)), 8),
    )
    return pipeline.stack(
      self.packer.asking(
        row.dialogues, row.visual, row.frame_times, size, count
      )
      for row in group
    )

  def _run(
    self, program: Callable, groups: Iterable[Iterable[_Row]], fewest: int = 1
  ) -> Iterator[tuple[records.View, list[Any]]]:
    """Yields each view, with one result for each of its dialogues."""
    results: list[Any] = []
    for row, out in pipeline.map_batched(
      functools.partial(program, self.params),
      functools.partial(self._collate, fewest),
      itertools.chain.from_iterable(groups),
      self.mesh,
      generates=program is self.programs.generate,
    ):
      if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(out)):
        raise errors.UserError(
          f"The model's output for {row.view.video.path} is not finite: its "
          "weights are damaged."
        )
      results += pipeline.unstack(out, len(row.dialogues))
      if row.last:
        yield row.view, results
        results = []

  def ground(
    self, requests: Iterable[grounding.Request], *, question: bool = False
  ) -> Iterator[list[grounding.Found]]:
    """Finds queries, or the evidence for questions, in one pass a view."""
    newline = question or not self.config.model.official_missing_newline
    ask = functools.partial(
      self.prompter.asking, question=question, newline=newline
    )
    groups = (self._rows(views, [*map(ask, qs)]) for views, qs in requests)
    # Spare reads cost next to nothing here, and save compilations.
    for view, results in self._run(self.programs.ground, groups, fewest=8):
      yield [grounding.found(view, result) for result in results]

  def generate(
    self,
    requests: Iterable[
      tuple[Sequence[records.View], Sequence[prompts.Dialogue]]
    ],
  ) -> Iterator[list[Reply]]:
    """Yields, for each view, the assistant's next turn in each dialogue."""
    groups = (self._rows(views, dialogues) for views, dialogues in requests)
    for view, results in self._run(self.programs.generate, groups):
      yield [self._reply(view, result) for result in results]

  def _reply(self, view: records.View, out: Any) -> Reply:
    tokens = out.tokens[: out.lengths]
    spans = out.extras[: out.lengths][tokens == self.prompter.stamp]
    return Reply(
      self.prompter.texts(tokens.tolist()),
      grounding.in_seconds(view, spans),
      len(tokens) < len(out.tokens),
    )

  def choose(
    self, requests: Sequence[tuple[records.View, str, Sequence[str]]]
  ) -> Iterator[int]:
    """Picks an option for each question, from the frames of its view.

    The frames keep their times in the whole video.
    """
    asked = [self.prompter.choosing(*request[1:]) for request in requests]
    groups = (
      self._rows([view], [prompt], records.View.whole(view.video))
      for (view, _, _), (prompt, _) in zip(requests, asked, strict=True)
    )
    results = self._run(self.programs.next_logits, groups)
    for (_, [logits]), (_, ids) in zip(results, asked, strict=True):
      yield int(np.argmax(logits[ids]))
