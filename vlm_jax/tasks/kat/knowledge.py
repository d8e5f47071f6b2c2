"""Gathers both kinds of knowledge for questions."""

from collections.abc import Sequence
import dataclasses
import itertools

import ml_collections

from vlm_jax.data import image
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import crops
from vlm_jax.tasks.kat import embedder as embedder_lib
from vlm_jax.tasks.kat import implicit
from vlm_jax.tasks.kat import index as index_lib
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat import settings


def longest(config: ml_collections.ConfigDict) -> records.Knowledge:
  """Returns a stand-in for the most that a `model` section's reader can get."""
  words, own = "a " * config.passage_tokens, config.implicit
  guesses = own.vlm_answers + own.prompts * bool(own.lm)
  return records.Knowledge(
    (records.Explicit("", words),) * config.entries,
    (records.Implicit("", words),) * guesses,
  )


@dataclasses.dataclass(frozen=True)
class Sources:
  """Where knowledge comes from, for questions that bring none."""

  config: ml_collections.ConfigDict  # The `model` section.
  embedder: embedder_lib.Embedder
  windows: crops.Windows
  index: index_lib.Index | None
  proposer: implicit.Proposer | None

  def _retrieve(
    self, question: records.Question
  ) -> tuple[records.Explicit, ...]:
    if self.index is None:
      return ()
    vectors = self.embedder.crops(question.image, self.windows)
    boxes = self.windows.boxes(image.shape(question.image))
    found = self.index.retrieve(
      vectors, self.config.retrieval.per_crop, self.config.entries
    )
    return tuple(
      records.Explicit(
        entry.label, entry.description, round(score, 4), boxes[crop]
      )
      for entry, score, crop in found
    )

  def _limited(self, knowledge: records.Knowledge) -> records.Knowledge:
    config = self.config
    entries = knowledge.explicit * (config.sources not in ("implicit", "none"))
    source = itertools.cycle(entries) if config.official_passages else entries
    return records.Knowledge(
      tuple(itertools.islice(source, config.entries)),
      knowledge.implicit[: settings.MAX_GUESSES]
      * (config.sources not in ("explicit", "none")),
    )

  def gather(
    self, questions: Sequence[records.Question]
  ) -> list[records.Knowledge]:
    given = [question.knowledge for question in questions if question.knowledge]
    if not given:
      bar = progress.bar(questions, "Retrieving", unit="question")
      entries = [*map(self._retrieve, bar)]
      guesses = (
        self.proposer(questions) if self.proposer else [()] * len(entries)
      )
      given = [*map(records.Knowledge, entries, guesses, strict=True)]
    return [*map(self._limited, given)]
