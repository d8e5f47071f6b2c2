"""Draws videos in which named shapes come and go over a cluttered backdrop."""

from collections.abc import Iterator, Sequence
import dataclasses

import numpy as np
from PIL import ImageDraw

from vlm_jax.data import shapes

FPS = 10
WIDTH, HEIGHT = 192, 144


@dataclasses.dataclass(frozen=True)
class Appearance:
  name: str
  first: int  # Frame numbers.
  after: int

  @property
  def span(self) -> tuple[float, float]:
    return self.first / FPS, self.after / FPS


def script(rng: np.random.Generator) -> tuple[int, list[Appearance]]:
  """Returns a length in frames, and three or four appearances within it."""
  length = int(rng.integers(8 * FPS, 16 * FPS + 1))
  appearances = []
  for name in rng.choice(
    list(shapes.OBJECTS), rng.integers(3, 5), replace=False
  ):
    frames = round(length * rng.uniform(0.15, 0.4))
    first = int(rng.integers(length - frames + 1))
    appearances.append(Appearance(str(name), first, first + frames))
  return length, appearances


def render(
  length: int, appearances: Sequence[Appearance], rng: np.random.Generator
) -> Iterator[np.ndarray]:
  """Yields RGB frames. Each object drifts about a corner of its own."""
  backdrop = shapes.backdrop(WIDTH, HEIGHT, rng)
  corners = rng.permutation(
    [[0.27, 0.27], [0.73, 0.27], [0.27, 0.73], [0.73, 0.73]]
  )
  radii = rng.uniform(24, 31, len(appearances))
  phases = rng.uniform(0, 2 * np.pi, (len(appearances), 2))
  for frame in range(length):
    image = backdrop.copy()
    draw = ImageDraw.Draw(image)
    for index, shown in enumerate(appearances):
      if shown.first <= frame < shown.after:
        colour, outline = shapes.OBJECTS[shown.name]
        drift = np.sin(phases[index] + frame / FPS * np.array([1.3, 0.9])) * (
          16,
          7,
        )
        centre = corners[index % 4] * (WIDTH, HEIGHT) + drift
        draw.polygon((centre + radii[index] * outline).ravel().tolist(), colour)
    yield np.asarray(image)
