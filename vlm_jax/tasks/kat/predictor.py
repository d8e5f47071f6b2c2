"""Answers questions about pictures, and shows what was read."""

from collections.abc import Iterator, Sequence
import dataclasses
import functools
import itertools
import pathlib
from typing import Any, ClassVar

import jax
import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.data import arrays
from vlm_jax.data import image
from vlm_jax.data import pipeline
from vlm_jax.tasks.kat import accuracy
from vlm_jax.tasks.kat import knowledge as knowledge_lib
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import reader as reader_lib
from vlm_jax.tasks.kat import records
from vlm_jax.training import protocol

_PER_DEVICE = 4  # Questions share the decoder's passes over its weights.


@dataclasses.dataclass(frozen=True)
class Answer:
  text: str
  knowledge: list[dict[str, Any]]  # Each with its share of the "attention".
  choice: str | None = None


@dataclasses.dataclass(frozen=True)
class Predictor:
  """One reader, or several that vote."""

  form: ClassVar[protocol.Form] = protocol.Form("image", "Questions", "picture")

  config: ml_collections.ConfigDict  # The `predict` section.
  mesh: jax.sharding.Mesh
  sources: knowledge_lib.Sources
  packer: passages.Packer
  reader: reader_lib.Reader
  members: Sequence[protocol.Params]

  def _collate(self, group: list[tuple]) -> dict[str, Any]:
    rows = [self.packer.rows(q.text, knowledge) for q, knowledge in group]
    count = pipeline.bucket(max(map(len, rows)), 1)
    inputs = {
      "packed": pipeline.stack(self.packer.pack(r, count) for r in rows)
    }
    if most := max(len(question.choices) for question, _ in group):
      ids = [
        self.packer.target(choice)
        for question, _ in group
        for choice in (*question.choices, *[""] * most)[:most]
      ]
      length = pipeline.bucket(max(map(len, ids)), 16)
      padded = [passages.padded(own, length) for own in ids]
      inputs["choices"] = np.reshape(padded, (len(group), most, length))
    return inputs

  def _answer(
    self,
    question: records.Question,
    knowledge: records.Knowledge,
    outs: Sequence,
  ) -> Answer:
    decode = self.packer.tokenizer.decode
    texts = [
      decode(i for i in o["tokens"].tolist() if i >= 0).strip() for o in outs
    ]
    text = accuracy.vote(texts)
    shares = outs[texts.index(text)]["attention"].tolist()
    if not np.isfinite(shares).all():
      raise errors.UserError(
        "The reader's output is not finite: it is damaged."
      )
    read = [dict(vars(x)) for x in (*knowledge.explicit, *knowledge.implicit)]
    for item, share in zip(read, shares, strict=False):
      item["attention"] = None if self.packer.joined else round(share, 4)
    choices, choice = question.choices, None
    if choices:
      choice = accuracy.vote(
        [choices[o["losses"][: len(choices)].argmin()] for o in outs]
      )
    return Answer(text, read, choice)

  def read(
    self,
    questions: Sequence[records.Question],
    knowledge: Sequence[records.Knowledge],
  ) -> Iterator[Answer]:
    """Yields the answer to each question, from its knowledge."""
    run = functools.partial(
      self.reader.answer, self.config.beams, self.config.max_new_tokens
    )
    for item, outs in pipeline.map_batched(
      lambda batch: [run(params, batch) for params in self.members],
      self._collate,
      zip(questions, knowledge, strict=True),
      self.mesh,
      min(len(questions), _PER_DEVICE),
    ):
      yield self._answer(*item, outs)

  def predict(
    self,
    inputs: protocol.Inputs,
    queries: str | Sequence[str] = (),
    *,
    output: protocol.Path | None = None,
    options: Sequence[str] = (),
    **others: Any,
  ) -> list[dict[str, Any]]:
    """Answers each question about each picture.

    Args:
      inputs: Image files, PIL images or RGB arrays [H, W, 3].
      queries: The questions.
      output: A folder for pictures of the crops and of the attention.
      options: Answers of which the likeliest is also given, as "choice".
      **others: There are none.
    """
    asked = protocol.listed(queries)
    if others:
      raise errors.UserError(f"KAT takes no {min(others)}.")
    if not asked:
      raise errors.UserError("Ask a question with --query.")
    with arrays.images(inputs) as (names, paths):
      named = zip(names, paths, strict=True)
      questions = [
        records.Question(
          (name, query),
          path,
          records.tidy(query),
          choices=tuple(map(records.tidy, options)),
        )
        for (name, path), query in itertools.product(named, asked)
      ]
      return self._results(questions, output)

  def _results(
    self, questions: Sequence[records.Question], output: protocol.Path | None
  ) -> list[dict[str, Any]]:
    for question in questions:
      image.shape(question.image)  # Refuses a bad file before any work.
      self.packer.check(question.text)
    results, answers = [], self.read(questions, self.sources.gather(questions))
    for question, answer in zip(questions, answers, strict=True):
      result = dict(zip(("input", "query"), question.id, strict=True))
      result |= dict(answer=answer.text, knowledge=answer.knowledge)
      result |= dict(choice=answer.choice) if question.choices else {}
      if output is not None:
        result["picture"] = str(_draw(pathlib.Path(output), question, answer))
      results.append(result)
    return results


def _draw(
  folder: pathlib.Path, question: records.Question, answer: Answer
) -> pathlib.Path:
  from vlm_jax.tasks.kat import pictures  # Imports Matplotlib.

  folder.mkdir(parents=True, exist_ok=True)
  path = folder / f"{files.stem_for(question.image, question.text)}.png"
  files.write(path, pictures.reading(question, answer.text, answer.knowledge))
  return path
