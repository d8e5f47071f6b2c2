"""Opens the dataset that a config names, and finds its pictures."""

import collections
from collections.abc import Sequence
import dataclasses
import hashlib
import pathlib

import ml_collections

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import image
from vlm_jax.data import pipeline
from vlm_jax.data import splits
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat.datasets import layouts

Questions = list[records.Question]

BUILT_IN = {"rendered_signs": "small", "rendered_signs_tiny": "tiny"}


def _located(root: pathlib.Path, questions: Questions) -> Questions:
  if not questions or questions[0].knowledge:
    return questions
  index = folders.Index.of(root, image.SUFFIXES)
  return [
    dataclasses.replace(q, image=index.find(f"Question {q.id}", str(q.image)))
    for q in questions
  ]


def load(
  config: ml_collections.ConfigDict, *, train: bool
) -> tuple[Questions, Questions]:
  """Returns the training split, if it is wanted, and the evaluation split."""
  root = folders.data_root(config, layouts.READERS, BUILT_IN)

  def read(split: str) -> Questions:
    if root:
      return [*layouts.READERS[config.name](root, split)]
    from vlm_jax.tasks.kat.datasets import rendered  # Imports TFDS.

    size = BUILT_IN[config.name]
    return [] if split == "test" else rendered.load(size, split)

  val = [] if config.split == "holdout" else read(config.split)
  kept = read("train") if train or not val else []
  if not (kept or val) or (train and not kept):
    raise errors.UserError(f"{root} has no {config.name} training questions.")
  if not val:
    if config.split == "test":
      raise errors.UserError(f"{root or config.name} has no test split.")
    held = splits.held_out(
      {q.image for q in kept}, config.holdout, lambda p: p.name, "pictures"
    )
    kept, val = (
      [q for q in kept if (q.image in held) == h] for h in (False, True)
    )
  if unanswered := [q.id for q in kept if not q.answers]:
    raise errors.UserError(
      f"The training question {unanswered[0]} has no answer."
    )
  [(name, count)] = collections.Counter(str(q.id) for q in val).most_common(1)
  if count > 1:
    raise errors.UserError(f"The evaluation split has question {name} twice.")
  wanted = kept * train + val
  located = _located(root, wanted) if root else wanted
  return located[: -len(val)], located[-len(val) :]


def check(questions: Sequence[records.Question]) -> str:
  """Opens every picture, and returns a fingerprint of the data."""

  def mark(q: records.Question) -> tuple:
    seen = q.knowledge or (image.shape(q.image), q.image.stat().st_size)
    return q.id, q.text, q.answers, seen

  marks = pipeline.read_all(mark, questions, "Checking pictures")
  return hashlib.sha256("".join(map(ascii, marks)).encode()).hexdigest()
