"""Opens the dataset that a config names, and checks it before any training."""

import dataclasses
import hashlib
import zlib

import ml_collections

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import pipeline
from vlm_jax.data import splits
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation.datasets import layouts
from vlm_jax.tasks.segmentation.datasets import records

_BUILT_IN = {"rendered_shapes": "small", "rendered_shapes_tiny": "tiny"}


def _open(config: ml_collections.ConfigDict) -> records.Dataset:
  if root := folders.data_root(config, layouts.READERS, _BUILT_IN):
    return layouts.READERS[config.name](root)
  from vlm_jax.tasks.segmentation.datasets import rendered  # Imports TFDS.

  return rendered.load(_BUILT_IN[config.name])


def _unseen(listed: str, vocabulary: names.Vocabulary) -> list[int]:
  ids = {str(i): i for i in range(len(vocabulary.classes))}
  ids |= {name.casefold(): i for i, name in enumerate(vocabulary.names)}
  words = [" ".join(word.split()).casefold() for word in listed.split(",")]
  if unknown := [word for word in words if word and word not in ids]:
    raise errors.UserError(
      f"data.unseen has {unknown[0]!r}, which is no class's name or id."
    )
  return sorted({ids[word] for word in words if word})


def load(config: ml_collections.ConfigDict, *, train: bool) -> records.Dataset:
  """Returns the `data` section's evaluation split and, to train, the other."""
  data = _open(config)
  vocabulary = names.Vocabulary.of(data.classes)
  kept, val = data.train, data.val
  if not val:
    held = splits.held_out(kept, config.holdout, lambda s: s.name, "images")
    kept, val = ([s for s in kept if (s in held) == h] for h in (False, True))
  if train and not kept:
    raise errors.UserError(
      f"{config.root} has no training split; `eval` needs none."
    )
  if shared := {s.image for s in kept} & {s.image for s in val}:
    raise errors.UserError(f"{min(shared)} is in both splits.")
  return dataclasses.replace(
    data,
    classes=vocabulary.classes,
    unseen=_unseen(config.unseen, vocabulary) or list(data.unseen),
    train=kept if train else [],
    val=val,
  )


def check(data: records.Dataset) -> str:
  """Reads every mask, and returns a fingerprint of the data."""
  samples = [*data.train, *data.val]

  def read(sample: records.Sample) -> tuple[int, int, int]:
    labels = data.labels(sample)
    size = sample.image.stat().st_size
    return int(labels.max()), size, zlib.crc32(labels.tobytes())

  marks = pipeline.read_all(read, samples, "Checking masks")
  if max(marks)[0] < 1:
    raise errors.UserError(
      f"The masks, such as {samples[0].mask}, hold no class but the first. "
      f"{data.void[0]} means unlabelled: save a black and white mask with the "
      "values 0 and 1, and name both classes."
    )
  identity = ascii((data.classes, data.unseen, len(data.val), marks))
  return hashlib.sha256(identity.encode()).hexdigest()
