"""What a dataset holds, and how its masks become class ids."""

from collections.abc import Mapping, Sequence
import dataclasses
import functools
import pathlib

import numpy as np

from vlm_jax import errors
from vlm_jax.data import image

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Sample:
  """An image and its mask."""

  name: str
  image: pathlib.Path
  mask: pathlib.Path
  # Of a panoptic mask: each segment's id and its category's.
  segments: tuple[tuple[int, int], ...] | None = None


def _translated(
  values: np.ndarray, table: Mapping[int, int], path: image.Path, hint: str
) -> np.ndarray:
  keys, targets = np.array(sorted(table.items())).T
  places = np.minimum(np.searchsorted(keys, values), len(keys) - 1)
  if (wrong := keys[places] != values).any():
    raise errors.UserError(
      f"{path} has the id {values[wrong][0]}, which is not {hint}."
    )
  return targets.astype(np.int16)[places]


@dataclasses.dataclass(frozen=True)
class Dataset:
  """A dataset's classes and splits; a split that it lacks is empty."""

  classes: Sequence[str]
  stored: Sequence[int]  # The value of each class in a mask file.
  void: Sequence[int]  # The values that are not scored.
  unseen: Sequence[int]
  train: Sequence[Sample]
  val: Sequence[Sample]

  @functools.cached_property
  def _ids(self) -> dict[int, int]:
    ids = {value: index for index, value in enumerate(self.stored)}
    return dict.fromkeys(self.void, UNLABELLED) | ids

  def read(
    self, path: image.Path, segments: Sequence[tuple[int, int]] | None = None
  ) -> np.ndarray:
    """Returns a mask file's class ids [H, W]."""
    values = image.read_numbers(path)
    if segments is not None and values.ndim == 3:
      values = _translated(
        values @ np.array([1, 2**8, 2**16], np.int32),
        {0: 0} | dict(segments),
        path,
        "among its segments_info",
      )
    elif values.ndim == 3:
      if (values != values[..., :1]).any():
        raise errors.UserError(
          f"{path} holds colours. Save masks as palette or greyscale PNGs "
          "whose values are class ids."
        )
      values = values[..., 0]
    hint = (
      f"one of the {len(self.stored)} classes ({min(self.stored)} to "
      f"{max(self.stored)}) or void ({' or '.join(map(str, self.void))})"
    )
    return _translated(values, self._ids, path, hint)

  def labels(self, sample: Sample) -> np.ndarray:
    """Returns a sample's class ids [H, W], checked against its image."""
    labels = self.read(sample.mask, sample.segments)
    if labels.shape != (shape := image.shape(sample.image)):
      raise errors.UserError(
        f"{sample.mask} is {labels.shape[1]}x{labels.shape[0]}, but "
        f"{sample.image} is {shape[1]}x{shape[0]} when shown upright."
      )
    return labels
