"""Scores anyone's answers. Several files of them vote."""

from collections.abc import Sequence
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.tasks.kat import accuracy
from vlm_jax.tasks.kat import metrics
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat.datasets import layouts

BENCHMARKS = ("okvqa", "aokvqa", "questions")


def _submission(
  path: pathlib.Path, questions: Sequence[records.Question]
) -> list[dict[str, Any]]:
  with text.at(path):
    rows = text.read_json(path)
    if isinstance(rows, list):
      pairs = [
        (str(r["question_id"]), {"direct_answer": r["answer"]}) for r in rows
      ]
      if len(rows := dict(pairs)) < len(pairs):
        raise ValueError("a question is answered twice")
    if missing := [q.id for q in questions if str(q.id) not in rows]:
      raise ValueError(f"question {missing[0]} has no answer")
    return [{k: str(v) for k, v in rows[str(q.id)].items()} for q in questions]


def score(
  benchmark: str,
  predictions: Sequence[pathlib.Path],
  references: Sequence[pathlib.Path],
) -> dict[str, float]:
  """Scores submissions against a dataset's folder or its annotation file."""
  questions = layouts.references(benchmark, references[-1])
  members = [_submission(path, questions) for path in predictions]
  chosen = []
  for key in ("direct_answer", "multiple_choice"):
    said = [
      [m[key] for m in own if key in m] for own in zip(*members, strict=True)
    ]
    # In a kind that was entered, a missing answer is a wrong one.
    chosen.append(
      [accuracy.vote(s or [""]) if any(said) else None for s in said]
    )
  scores = metrics.summarise(questions, *chosen)
  if len(scores) == 1:
    raise errors.UserError(
      f"{references[-1]} has no answers to score these by."
    )
  return scores
