"""Runs a model's weights: names to embeddings, and images to masks."""

from collections.abc import Callable, Collection, Iterator
import functools
import pathlib
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import image_text
from vlm_jax.backbones import weights
from vlm_jax.data import feature_cache
from vlm_jax.data import frozen
from vlm_jax.data import image
from vlm_jax.reporting import progress
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import prior
from vlm_jax.tasks.segmentation import tower
from vlm_jax.tasks.segmentation import windows
from vlm_jax.training import protocol


def _under(params: protocol.Params, *parts: str) -> dict[str, Any]:
  own = {path: x for path, x in params.items() if path.startswith(parts)}
  return {"params": weights.unflatten(own)}


def _unit(x: np.ndarray) -> np.ndarray:
  return x / np.linalg.norm(x)


@functools.cache
def _programs(model: model_lib.Segmenter) -> tuple[Callable, Callable]:
  """Returns the same functions each time, so that JAX compiles them once."""

  def encode(variables: Any, images: jax.Array) -> jax.Array:
    features: Any = model.apply(variables, images, method="encode")
    return features.packed()

  def score(given: Any, rows: jax.Array) -> Any:
    features = tower.Features.unpack(rows[:, 1:], model.config.tower)
    return model.apply(given[0], features, rows[:, 0], given[1])[0]

  return encode, score


def _windows_per_device() -> int:
  return 1 if jax.default_backend() == "cpu" else 4


class Texts:
  """The frozen text tower, whose results are kept on disk."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    backbone: dual_encoder.Backbone,
    dtype: Any,
    params: protocol.Params,
  ) -> None:
    self._backbone, self._expand = backbone, config.model.synonyms
    self._templates = names.TEMPLATES[config.model.templates]
    self._tower = frozen.Encoder(
      image_text.TextEncoder(backbone.config, dtype).apply,
      {"params": weights.unflatten(weights.within("text/", params))},
      min(len(self._templates), 8),
    )
    self._settings = (backbone.config.text, dtype)

  def _embed(self, tokens: np.ndarray) -> np.ndarray:
    key = (self._tower.digest, self._settings, tokens.tolist())
    return _unit(
      feature_cache.remember(key, lambda: self._tower(tokens).mean(0))
    )

  def classes(
    self, vocabulary: names.Vocabulary, learned: Collection[int]
  ) -> model_lib.Classes:
    """Embeds the named classes; `learned` holds ids of the vocabulary."""
    wordings = [vocabulary.synonyms(i, self._expand) for i in vocabulary.named]
    backdrop = vocabulary.backdrop(self._expand)
    tokens = {
      word: self._backbone.tokens([t.format(word) for t in self._templates])
      for words in (*wordings, backdrop)
      for word in words
    }
    bar = progress.bar(tokens.items(), "Embedding names", unit="name")
    vectors = {word: self._embed(ids) for word, ids in bar}
    most = max(map(len, wordings))
    each = [[vectors[word] for word in words] for words in wordings]
    return model_lib.Classes(
      np.array([own + own[:1] * (most - len(own)) for own in each]),
      np.array([_unit(np.mean(own, 0)) for own in each]),
      np.array([i in learned for i in vocabulary.rows]),
      np.array([[vectors[word] for word in backdrop]]) if backdrop else None,
    )


class Images:
  """The image tower, over the windows of a picture."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    model: model_lib.Segmenter,
    params: protocol.Params,
  ) -> None:
    self._config, self._model = config, model
    self._side = config.model.window
    self._tower = frozen.Encoder(
      _programs(model)[0],
      _under(params, "image/", "tower/"),
      _windows_per_device(),
    )
    vision = model.config.backbone.vision
    self._settings = (vision, model.config.tower, model.dtype)
    # The model sees the mean colour as zero.
    self.fill = np.round(255 * np.array(vision.mean))

  def mean_patch(self) -> np.ndarray:
    def compute() -> np.ndarray:
      rows: Any = self._tower(prior.stand_ins(self._side))
      features = tower.Features.unpack(rows, self._model.config.tower)
      return np.mean(features.patches, (0, 1))

    key = ("mean patch", self._tower.digest, self._settings, self._side)
    return feature_cache.remember(key, compute)

  def layout(self, size: windows.Size) -> windows.Layout:
    predict, side = self._config.predict, self._side
    return windows.Layout(
      windows.fitted(size, predict.scale * side),
      side,
      max(round(predict.stride * side), 1),
    )

  def pixels(
    self, path: pathlib.Path, layout: windows.Layout
  ) -> Iterator[np.ndarray]:
    """Yields the windows, and last, for a residual model, the whole image."""
    picture = image.read(path, layout.size)
    for index in range(len(layout.starts)):
      yield layout.cut(picture, index, self.fill)
    if self._model.config.residual:
      yield image.resized(picture, (self._side, self._side))

  def features(
    self, path: pathlib.Path, layout: windows.Layout, *, cached: bool
  ) -> np.ndarray:
    """Returns the packed features of each of `pixels`."""

    def compute() -> np.ndarray:
      return self._tower(self.pixels(path, layout))

    if not cached:
      return compute()
    residual = self._model.config.residual
    key = (self._tower.digest, self._settings, layout, residual)
    return feature_cache.fetch(path, key, compute)


class Engine:
  """Makes masks for one list of classes."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    model: model_lib.Segmenter,
    params: protocol.Params,
    towers: tuple[Images, Texts],
    vocabulary: names.Vocabulary,
    trained: Collection[str],
  ) -> None:
    """`trained` holds the names that the model was trained on, folded."""
    self._images, texts = towers
    ids, listed = vocabulary.rows, vocabulary.names
    seen = [i for i in ids if listed[i].casefold() in trained]
    learned = ids if config.predict.residual_for_unseen else seen
    classes = jax.tree.map(
      jax.numpy.asarray, texts.classes(vocabulary, learned)
    )
    self._head = frozen.Encoder(
      _programs(model)[1],
      (_under(params, "head/", "centring/"), classes),
      _windows_per_device(),
    )
    self._offsets = -config.predict.seen_bias * np.isin(ids, seen)
    if vocabulary.background is not None:
      self._offsets[-1] = config.predict.background_bias
    self._ids = np.array(ids, np.uint8 if len(ids) <= 256 else np.uint16)

  def mask(self, path: pathlib.Path, *, cached: bool = False) -> np.ndarray:
    """Returns class ids [H, W], at the upright image's size."""
    size = image.shape(path)
    layout = self._images.layout(size)
    rows = self._images.features(path, layout, cached=cached)
    scene = rows[-1, :1]  # Only a residual model has one, or reads it.
    logits = self._head(np.r_[scene, own] for own in rows[: len(layout.starts)])
    scores, best = windows.stitch(
      logits,
      np.array(layout.starts),
      self._offsets,
      window=layout.window,
      canvas=layout.canvas,
    )
    return self._ids[
      windows.best_class(scores, np.asarray(best), layout.size, size)
    ]
