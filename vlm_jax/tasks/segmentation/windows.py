"""Cuts an image into windows, and joins their logits into one mask."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.tasks.segmentation import planes

Size = tuple[int, int]  # A height and a width.

_MAX_ASPECT = 4  # The long side stays within this many short sides.
_STRIP_PIXELS = 2**20
_BLEND_PIXELS = 2**15  # In one call.


def fitted(size: Size, short_side: float) -> Size:
  """Returns the size with this short side, or less for a long strip."""
  scale = min(short_side / min(size), _MAX_ASPECT * short_side / max(size))
  height, width = (max(int(side * scale + 0.5), 1) for side in size)
  return height, width


def padded(array: np.ndarray, side: int, fill: object) -> np.ndarray:
  """Fills out [h, w, ...] below and to the right, to a square."""
  out = np.full((side, side, *array.shape[2:]), fill, array.dtype)
  out[: array.shape[0], : array.shape[1]] = array
  return out


@dataclasses.dataclass(frozen=True)
class Layout:
  """Square windows that cover an array of this size."""

  size: Size
  window: int
  stride: int

  def _starts(self, length: int) -> list[int]:
    last = max(length - self.window, 0)
    return [*range(0, last, self.stride), last]

  @functools.cached_property
  def starts(self) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(self._starts, self.size)))

  @property
  def canvas(self) -> tuple[int, ...]:
    """A size no smaller, which all layouts with as many windows share."""
    steps = (len(self._starts(length)) - 1 for length in self.size)
    return tuple(self.window + self.stride * count for count in steps)

  def cut(self, array: np.ndarray, index: int, fill: object) -> np.ndarray:
    top, left = self.starts[index]
    part = array[top : top + self.window, left : left + self.window]
    return padded(part, self.window, fill)


@functools.partial(jax.jit, static_argnames=("window", "canvas"))
def stitch(
  logits: jax.Array,
  starts: jax.Array,
  offsets: jax.Array,
  *,
  window: int,
  canvas: tuple[int, ...],
) -> tuple[jax.Array, jax.Array]:
  """Averages windows' chances where they overlap.

  Args:
    logits: [n, C, G, G].
    starts: [n, 2], each window's top and left.
    offsets: [C], added to the chances.
    window: A window's side in pixels.
    canvas: The height and width of the result.

  Returns:
    Scores [C, H, W], and the best class [H, W].
  """

  def summed(parts: jax.Array) -> jax.Array:
    def add(total: jax.Array, each: tuple[jax.Array, jax.Array]) -> tuple:
      part, at = each
      new = jax.lax.dynamic_slice(total, at, part.shape) + part
      return jax.lax.dynamic_update_slice(total, new, at), None

    return jax.lax.scan(add, jnp.zeros(canvas), (parts, starts))[0]

  share = 1 / jnp.maximum(summed(jnp.ones((len(starts), window, window))), 1)

  def score(each: tuple[jax.Array, jax.Array]) -> jax.Array:
    return (
      summed(jax.nn.sigmoid(planes.upsampled(each[0], window))) * share
      + each[1]
    )

  # One class's canvas stays in a CPU's cache.
  scores = jax.lax.map(score, (logits.swapaxes(0, 1), offsets))
  return scores, planes.best(lambda x: x, scores)[0].astype(jnp.int16)


def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns each new pixel's old neighbours [new, 2], and their weights."""
  centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
  low, share = np.divmod(centres, 1)
  taps = np.c_[low, np.minimum(low + 1, old - 1)].astype(np.int32)
  return taps, np.c_[1 - share, share].astype(np.float32)


@jax.jit
def _best_of_blend(scores: jax.Array, rows: tuple, columns: tuple) -> jax.Array:
  (y, down), (x, across) = rows, columns

  def blend(own: jax.Array) -> Any:
    return sum(
      own[y[:, i], x[:, j]] * (down[:, i] * across[:, j])
      for i, j in itertools.product(range(2), repeat=2)
    )

  return planes.best(blend, scores)[0]


def best_class(
  scores: jax.Array, best: np.ndarray, old: Size, new: Size
) -> np.ndarray:
  """Returns the argmax of scores resized bilinearly, without resizing them.

  A blend of four pixels that agree on the best class agrees with them, so only
  the pixels along borders are computed.

  Args:
    scores: [C, H, W], of which the top left of size `old` is the image.
    best: [H, W], their argmax.
    old: The size of the image on the canvas.
    new: The size of the result.
  """
  rows, columns = map(_taps, old, new, strict=True)
  best = best[: old[0], : old[1]]
  if old == new:
    return best
  wider = np.pad(best, ((0, 1), (0, 1)), "edge")
  corners = (wider[1:, :-1], wider[:-1, 1:], wider[1:, 1:])
  mixed = np.any([corner != best for corner in corners], 0)
  mask = best[rows[0][:, 0]][:, columns[0][:, 0]]
  step = max(_STRIP_PIXELS // new[1], 1)
  for top in range(0, new[0], step):
    y, x = np.nonzero(mixed[rows[0][top : top + step, 0]][:, columns[0][:, 0]])
    for first in range(0, len(y), _BLEND_PIXELS):
      # Repeats fill the last chunk, so that all have one shape.
      own = np.minimum(first + np.arange(_BLEND_PIXELS), len(y) - 1)
      at = top + y[own], x[own]
      taps = (
        tuple(part[index] for part in axis)
        for axis, index in zip((rows, columns), at, strict=True)
      )
      mask[at] = _best_of_blend(scores, *taps)
  return mask
