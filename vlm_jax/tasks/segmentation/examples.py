"""The training stream: a window of an image, with what may be learned of it."""

from typing import Any

import ml_collections
import numpy as np

from vlm_jax import processes
from vlm_jax.data import image
from vlm_jax.reporting import progress
from vlm_jax.tasks.segmentation import augment
from vlm_jax.tasks.segmentation import engine
from vlm_jax.tasks.segmentation import losses
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import settings
from vlm_jax.tasks.segmentation import windows
from vlm_jax.tasks.segmentation.datasets import records
from vlm_jax.training import protocol

_PADDING = -2  # Beside `records.UNLABELLED`; both index a table from its end.


def taught(
  config: ml_collections.ConfigDict, data: records.Dataset
) -> list[int]:
  """Returns the ids of the classes that training scores, as logits' rows."""
  hidden = data.unseen if config.data.protocol == "inductive" else ()
  rows = names.Vocabulary(tuple(data.classes)).rows
  return [i for i in rows if i not in hidden]


class Stream:
  """Makes examples. Hidden classes look like unlabelled pixels to all of it."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    data: records.Dataset,
    images: engine.Images,
  ) -> None:
    self._config, self._data, self._images = config, data, images
    self._cached = settings.caches(config, len(data.train))
    self._leaks = config.data.official_label_leaks
    supervised = config.data.protocol == "supervised"
    self._hidden = [] if supervised else list(data.unseen)
    void = (
      losses.NONE if config.loss.official_void_negatives else losses.IGNORED
    )
    self._targets = np.full(len(data.classes) + 2, losses.NONE, np.int16)
    # The loss has no row for a background, so it counts as none of the classes.
    ids = taught(config, data)
    self._targets[ids] = range(len(ids))
    self._targets[[*self._hidden, records.UNLABELLED, _PADDING]] = void

  def _view(
    self, sample: records.Sample, labels: np.ndarray, rng: np.random.Generator
  ) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns pixels or features, and their labels."""
    side, path = self._config.model.window, sample.image
    if self._config.data.augment:
      short_side = self._config.predict.scale * side
      picture, labels = augment.crop(path, labels, short_side, side, rng)
      views = [windows.padded(picture, side, self._images.fill)]
      if self._config.model.residual:
        views.append(image.read(path, (side, side)))
      index, labels = 0, windows.padded(labels, side, _PADDING)
    else:
      layout = self._images.layout(labels.shape)
      index = int(rng.integers(len(layout.starts)))
      labels = layout.cut(image.nearest(labels, layout.size), index, _PADDING)
      views = list(
        self._images.features(path, layout, cached=True)
        if self._cached
        else self._images.pixels(path, layout)
      )
    scene = {"scene": views[-1]} if self._config.model.residual else {}
    return {"window": views[index], **scene}, labels

  def _example(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
    sample = self._data.train[index]
    labels = self._data.labels(sample)
    if not self._leaks:
      labels[np.isin(labels, self._hidden)] = records.UNLABELLED
    inputs, labels = self._view(sample, labels, rng)
    inputs["labels"] = self._targets[labels]
    if self._config.data.protocol == "transductive":
      open_to = self._hidden if self._leaks else [records.UNLABELLED]
      inputs["open"] = np.isin(labels, open_to)
    return {"id": index, "inputs": inputs}

  def _encode_all(self) -> None:
    own = processes.share(self._data.train) if self._cached else ()
    for sample in progress.bar(own, "Encoding images"):
      layout = self._images.layout(image.shape(sample.image))
      self._images.features(sample.image, layout, cached=True)

  def examples(self) -> protocol.Examples:
    import grain  # Slow to import, and prediction does not need it.

    train, seed = self._data.train, self._config.seed
    order = grain.MapDataset.range(len(train)).shuffle(seed).repeat()
    return protocol.Examples(
      order.random_map(self._example, seed=seed),
      len(train),
      lambda index: str(train[index].image),
      self._encode_all,
    )
