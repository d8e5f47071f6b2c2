"""Mean accuracies over a split, in percent."""

from collections.abc import Sequence

import numpy as np

from vlm_jax.tasks.kat import accuracy
from vlm_jax.tasks.kat import records

# The official rule needs four people to agree; fewer answers all count.
_PEOPLE = 10


def _votes(question: records.Question) -> Sequence[str]:
  if len(question.answers) > 3:
    return question.answers
  return [accuracy.normalise(answer) for answer in question.answers] * _PEOPLE


def official(said: str, question: records.Question) -> float:
  few = len(question.answers) <= 3
  return accuracy.vqa_accuracy(
    accuracy.normalise(said) if few else said, _votes(question)
  )


def summarise(
  questions: Sequence[records.Question],
  answers: Sequence[str | None],
  choices: Sequence[str | None],
) -> dict[str, float]:
  """Scores what was given; a split with no true answers has no scores."""
  said = [
    (text, q)
    for text, q in zip(answers, questions, strict=True)
    if text is not None and q.answers
  ]
  each = {
    "vqa_accuracy": [official(text, q) for text, q in said],
    "kat_accuracy": [
      accuracy.kat_accuracy(text, _votes(q)) for text, q in said
    ],
    "direct_answer": [
      accuracy.direct_accuracy(text, q.answers)
      for text, q in said
      if q.choices and not q.difficult
    ],
    "multiple_choice": [
      float(choice == q.choices[q.right_choice])
      for choice, q in zip(choices, questions, strict=True)
      if choice is not None and q.right_choice is not None
    ],
  }
  scores = {}
  for name, values in each.items():
    if values:
      scores[name] = 100 * float(np.mean(values))
      scores[f"{name}_se"] = 100 * float(np.std(values)) / len(values) ** 0.5
  return scores | {"questions": len(questions)}
