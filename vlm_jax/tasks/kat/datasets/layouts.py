"""Readers of OK-VQA, A-OKVQA, the authors' pickles and plain question lists.

Each maps a folder and "train", "val" or "test" to questions, or to none if the
split is absent. Pictures are named here, and found later.
"""

from collections.abc import Callable, Iterator
import dataclasses
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import pickled
from vlm_jax.data import text
from vlm_jax.tasks.kat import records

Questions = Iterator[records.Question]

_COLUMNS = {
  "image": ("picture", "file", "photo"),
  "question": ("query",),
  "answer": ("answers",),
}


def _words(place: Any, value: Any) -> str:
  if isinstance(value, bool) or not isinstance(value, str | int | float):
    raise ValueError(f"{value!r} is not a text")
  try:
    return records.tidy(str(value))
  except errors.UserError as error:
    raise errors.UserError(f"{place}: {error}") from error


def _okvqa_answers(path: pathlib.Path) -> dict[Any, tuple[str, ...]]:
  with text.at(path):
    return {
      row["question_id"]: tuple(str(one["answer"]) for one in row["answers"])
      for row in text.read_json(path)["annotations"]
    }


def okvqa(root: pathlib.Path, split: str) -> Questions:
  if not (path := folders.first(root, f"*{split}2014_questions.json")):
    return
  truth = folders.first(root, f"*{split}2014_annotations.json")
  answers = _okvqa_answers(truth) if truth else {}
  with text.at(path):
    for row in text.read_json(path)["questions"]:
      name = row["question_id"]
      if truth and name not in answers:
        raise errors.UserError(f"{truth} has no answers to question {name}.")
      picture = f"COCO_{split}2014_{int(row['image_id']):012d}.jpg"
      question = _words(f"{path}, question {name}", row["question"])
      yield records.Question(
        name, pathlib.Path(picture), question, answers.get(name, ())
      )


def _aokvqa_file(path: pathlib.Path) -> Questions:
  for place, row in text.json_records(path):
    with text.at(place):
      choices, right = (
        tuple(map(str, row["choices"])),
        row.get("correct_choice_idx"),
      )
      if right not in (None, *range(len(choices))):
        raise ValueError(f"there is no choice {right!r}")
      yield records.Question(
        row["question_id"],
        pathlib.Path(f"{int(row['image_id']):012d}.jpg"),
        _words(f"{place}, question", row["question"]),
        tuple(map(str, row.get("direct_answers", ()))),
        choices=choices,
        right_choice=right,
        difficult=bool(row.get("difficult_direct_answer")),
      )


def aokvqa(root: pathlib.Path, split: str) -> Questions:
  if path := folders.first(root, f"aokvqa_*_{split}.json"):
    yield from _aokvqa_file(path)


def _questions_file(path: pathlib.Path) -> Questions:
  is_table = path.suffix.lower() in (".csv", ".tsv")
  rows = text.table(path, _COLUMNS) if is_table else text.json_records(path)
  for number, (place, row) in enumerate(rows):
    with text.at(place):
      answers = row["answers"] if "answers" in row else row["answer"]
      yield records.Question(
        row.get("id") or number,
        pathlib.Path(row["image"]),
        _words(f"{place}, question", row["question"]),
        tuple(
          _words(f"{place}, answer", a)
          for a in (answers if isinstance(answers, list) else [answers])
        ),
      )


def questions(root: pathlib.Path, split: str) -> Questions:
  names = (f"{split}.{suffix}" for suffix in ("jsonl", "json", "csv", "tsv"))
  if path := folders.first(root, *names):
    yield from _questions_file(path)


def kat_pickles(root: pathlib.Path, split: str) -> Questions:
  """Reads the release's questions with their knowledge; it has no pictures."""
  if not (path := folders.first(root, f"{split}2014.pkl")):
    return
  paths = [
    folders.first(root, f"{source}_okvqa_{split}2014_{kind}.pkl")
    for source, kind in (("wikidata", "topentities"), ("gpt3", "answers"))
  ]
  entities, guesses = (own and pickled.load(own) for own in paths)
  with text.at(f"{path}, with the knowledge beside it"):
    asked, answers = pickled.load(path)
    for key, question in asked.items():
      picture, name = key.split("#")
      entries = entities[picture][0] if entities else ()
      pairs = guesses[key] if guesses else ()
      knowledge = records.Knowledge(
        tuple(records.Explicit(str(a), str(b)) for a, b in entries),
        tuple(records.Implicit(str(a), str(b)) for a, b in pairs),
      )
      yield records.Question(
        int(name),
        root / picture,
        _words(path, question),
        tuple(map(str, answers[key])),
        knowledge,
      )


READERS: dict[str, Callable[[pathlib.Path, str], Questions]] = {
  "questions": questions,
  "okvqa": okvqa,
  "aokvqa": aokvqa,
  "kat_pickles": kat_pickles,
}


def references(name: str, path: pathlib.Path) -> list[records.Question]:
  """Reads a folder's evaluation split, or one annotation file."""
  if path.is_dir():
    return list(READERS[name](path, "val"))
  if name != "okvqa":
    return list((_aokvqa_file if name == "aokvqa" else _questions_file)(path))
  blank = records.Question(None, path, "")
  return [
    dataclasses.replace(blank, id=key, answers=answers)
    for key, answers in _okvqa_answers(path).items()
  ]
