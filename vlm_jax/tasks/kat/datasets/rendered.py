"""The built-in dataset: shop signs, and made-up facts about each shop."""

import functools
import itertools
from typing import Any, ClassVar

import numpy as np
from PIL import ImageDraw
import tensorflow_datasets.public_api as tfds

from vlm_jax import cache
from vlm_jax import files
from vlm_jax.data import built_in
from vlm_jax.data import image
from vlm_jax.data import shapes
from vlm_jax.tasks.kat import entries
from vlm_jax.tasks.kat import records

SIDE = 256
_FIRST = (
  "Amber Brave Cedar Delta Early Frost Grand Happy Iron Jolly Lucky Misty"
).split()
_SECOND = (
  "Anchor Badger Crown Dragon Falcon Garden Harbor Meadow Rocket Tiger"
).split()
# Each question, and the answers from which a shop's is drawn.
FACTS = {
  "What does this shop sell?": (
    "bread books lamps shoes tea hats soap maps clocks toys"
  ),
  "Which city is this shop in?": (
    "paris rome london berlin madrid tokyo boston dublin vienna sydney"
  ),
  "Who runs this shop?": "anna ben clara david emma fred grace hal julia sam",
  "When did it open?": "1900 1910 1920 1930 1940 1950 1960 1970 1980 1990",
}


@functools.cache
def _shops() -> list[tuple[str, list[str]]]:
  """Returns each shop's name and answers, which chance alone joins."""
  rng = np.random.default_rng(0)
  names = [" ".join(pair) for pair in itertools.product(_FIRST, _SECOND)]
  return [
    (
      str(name),
      [str(rng.choice(answers.split())) for answers in FACTS.values()],
    )
    for name in rng.permutation(names)
  ]


def knowledge() -> list[entries.Entry]:
  wording = "shop in {1} that sells {0}, run by {2}, opened in {3}"
  return [
    entries.Entry(f"shop{i}", name, wording.format(*facts))
    for i, (name, facts) in enumerate(_shops())
  ]


class RenderedSigns(built_in.Rendered):
  """A sign for each shop. The splits take shops from opposite ends."""

  VERSION = tfds.core.Version("1.0.0")
  SIZES: ClassVar = {
    "tiny": {"train": 8, "val": 2},
    "small": {"train": 60, "val": 30},
  }

  def describe(self) -> dict[str, Any]:
    return {"image": built_in.blob(), "shop": np.int32}

  def draw(
    self, split: str, index: int, rng: np.random.Generator
  ) -> dict[str, Any]:
    shop = index if split == "train" else len(_shops()) - 1 - index
    picture = shapes.backdrop(SIDE, SIDE, rng)
    x, y = (SIDE / 2 + rng.uniform(-20, 20, 2)).tolist()
    pen = ImageDraw.Draw(picture)
    colour = tuple(rng.integers(170, 256, 3).tolist())
    pen.rounded_rectangle((x - 95, y - 65, x + 95, y + 65), 14, colour)
    name = _shops()[shop][0].replace(" ", "\n")
    pen.text((x, y), name, "black", anchor="mm", align="center", font_size=44)
    return {"image": image.png(np.asarray(picture)), "shop": shop}


def load(size: str, split: str) -> list[records.Question]:
  folder = cache.folder(f"datasets/rendered_signs_{RenderedSigns.VERSION}")
  questions: list[records.Question] = []
  for row in RenderedSigns.rows(size, split):
    path = folder / f"{row['name'].decode()}.png"
    files.create(path, row["image"])
    for question, answer in zip(FACTS, _shops()[row["shop"]][1], strict=True):
      questions.append(
        records.Question(len(questions), path, question, (answer,))
      )
  return questions
