"""Questions, and the knowledge that is read to answer them."""

import dataclasses
import pathlib
from typing import Any

from vlm_jax import errors


@dataclasses.dataclass(frozen=True)
class Explicit:
  """An entry of the knowledge base."""

  label: str
  description: str
  score: float | None = None
  crop: tuple[float, ...] | None = None  # Left, top, right and bottom, 0 to 1.


@dataclasses.dataclass(frozen=True)
class Implicit:
  """A model's guess, and its reason."""

  candidate: str
  evidence: str


@dataclasses.dataclass(frozen=True)
class Knowledge:
  explicit: tuple[Explicit, ...] = ()  # Best first.
  implicit: tuple[Implicit, ...] = ()


@dataclasses.dataclass(frozen=True)
class Question:
  id: Any
  image: pathlib.Path
  text: str
  answers: tuple[str, ...] = ()  # What people said; a test split has none.
  knowledge: Knowledge | None = None  # If it came with the dataset.
  choices: tuple[str, ...] = ()
  right_choice: int | None = None
  difficult: bool = False  # Whether A-OKVQA leaves its direct answer unscored.


def sentence(entry: Any) -> str:
  """Returns what is said of something with a label and a description."""
  return " is a ".join(filter(None, (entry.label, entry.description)))


def tidy(words: str) -> str:
  """Returns a question or an answer on one line, or refuses it."""
  if not words.strip() or words.encode(errors="replace").decode() != words:
    raise errors.UserError(f"{words[:40]!r} is empty, or is not valid text.")
  return " ".join(words.split())
