"""Scores a model on the evaluation split."""

from collections.abc import Iterator, Sequence
import json

import numpy as np

from vlm_jax import processes
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import accuracy
from vlm_jax.tasks.kat import metrics
from vlm_jax.tasks.kat import predictor as predictor_lib
from vlm_jax.tasks.kat import records
from vlm_jax.training import protocol

_PICTURED = 8


def _baselines(
  questions: Sequence[records.Question], knowledge: Sequence[records.Knowledge]
) -> dict[str, float]:
  """Scores the split's commonest answer, and each candidate with no reader."""
  commonest = accuracy.vote([accuracy.vote(q.answers) for q in questions])
  said = {"constant_accuracy": [commonest] * len(questions)}
  for place in range(min(len(own.implicit) for own in knowledge)):
    guesses = [own.implicit[place].candidate for own in knowledge]
    said[f"candidate_{place + 1}_accuracy"] = guesses
  return {
    name: 100
    * float(np.mean([*map(metrics.official, texts, questions, strict=True)]))
    for name, texts in said.items()
  }


def evaluate(
  predictor: predictor_lib.Predictor, questions: Sequence[records.Question]
) -> protocol.Evaluation:
  def run(own: Sequence[records.Question]) -> Iterator[tuple]:
    found = predictor.sources.gather(own)
    return zip(found, predictor.read(own, found), strict=True)

  results = processes.spread(run, questions)
  bar = progress.bar(results, "Answering", total=len(questions))
  knowledge, answers = zip(*bar, strict=True)
  pairs = list(zip(questions, answers, strict=True))
  scores = metrics.summarise(
    questions, [a.text for a in answers], [a.choice for a in answers]
  )
  asked = progress.counted(len(questions), "question")
  summary = f"There are no true answers to score {asked} by."
  if "vqa_accuracy" in scores:
    scores |= _baselines(questions, knowledge)
    summary = (
      f"VQA accuracy is {scores['vqa_accuracy']:.1f} ± "
      f"{scores['vqa_accuracy_se']:.1f} on {asked}; the "
      f"commonest answer scores {scores['constant_accuracy']:.1f}."
    )
  submission: object = [
    {"question_id": q.id, "answer": a.text} for q, a in pairs
  ]
  if questions[0].choices:
    submission = {
      q.id: {"multiple_choice": a.choice, "direct_answer": a.text}
      for q, a in pairs
    }
  read_lines = "".join(
    json.dumps(dict(question_id=q.id, answer=a.text, knowledge=a.knowledge))
    + "\n"
    for q, a in pairs
  )

  def draw() -> list[tuple[str, bytes]]:
    from vlm_jax.tasks.kat import pictures  # Imports Matplotlib.

    return [
      (
        f"{q.text} Answer: {a.text}. "
        f"True: {', '.join(dict.fromkeys(q.answers))}",
        pictures.reading(q, a.text, a.knowledge),
      )
      for q, a in pairs[:: len(pairs) // _PICTURED | 1][:_PICTURED]
    ]

  return protocol.Evaluation(
    scores,
    summary,
    {
      "predictions.json": json.dumps(submission) + "\n",
      "knowledge.jsonl": read_lines,
    },
    draw,
    [f"--input={questions[0].image}", f"--query={questions[0].text}"],
  )
