"""Segmentation as the trainer and the commands see it."""

import functools
import pathlib
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax import files
from vlm_jax import sharding
from vlm_jax.backbones import clip
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import hub
from vlm_jax.data import text
from vlm_jax.layers import precision
from vlm_jax.tasks.segmentation import architecture
from vlm_jax.tasks.segmentation import datasets
from vlm_jax.tasks.segmentation import engine
from vlm_jax.tasks.segmentation import evaluation
from vlm_jax.tasks.segmentation import examples
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import objective
from vlm_jax.tasks.segmentation import parameters
from vlm_jax.tasks.segmentation import predictor as predictor_lib
from vlm_jax.tasks.segmentation import release
from vlm_jax.tasks.segmentation import settings
from vlm_jax.training import export
from vlm_jax.training import protocol

_CLASSES = "classes.json"
_MEAN = "centring/mean"


class Segmentation:
  """ZegCLIP or CLIP-RC. Nothing is fetched until it is needed."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    mesh: jax.sharding.Mesh,
    start: protocol.Start,
  ) -> None:
    self.config, self.mesh = config, mesh
    self._exported, self._with_weights = start.exported, start.with_weights
    self._released = None
    self._tower: engine.Images | None = None
    self._texts: engine.Texts | None = None
    # The training data's classes, and the names of those that were taught.
    self._classes: list[str] = []
    self._trained: set[str] = set()
    if exported := start.exported:
      stored = hub.read_config(exported, _CLASSES)
      with text.at(exported / _CLASSES):
        self._classes, self._trained = stored["classes"], set(stored["trained"])
    elif config.model.checkpoint:
      self._released = pathlib.Path(config.model.checkpoint)
      self._classes, self._trained = release.classes(config.model.templates)

  @functools.cached_property
  def backbone(self) -> dual_encoder.Backbone:
    own = self.config.model
    if self._exported:
      return dual_encoder.Backbone.reopen(self._exported)
    if self._released:
      return release.backbone(self._released, own.backbone, own.window)
    if own.backbone == "tiny":
      return dual_encoder.Backbone(*clip.tiny())
    return dual_encoder.fetch(own.backbone, with_weights=self._with_weights)

  @functools.cached_property
  def model(self) -> model_lib.Segmenter:
    return model_lib.Segmenter(
      architecture.of(self.config.model, self.backbone.config),
      precision.resolve(self.config.dtype),
      self.config.remat,
    )

  def read(self, *, train: bool) -> str:
    config = self.config
    self.data = data = datasets.load(config.data, train=train)
    if train:
      vocabulary = names.Vocabulary(tuple(data.classes))
      taught = examples.taught(config, data)
      if not {*taught} & {*vocabulary.named}:
        raise errors.UserError("data.unseen leaves no class to train on.")
      if config.data.protocol == "transductive":
        if not data.unseen:
          raise errors.UserError("Transductive training needs data.unseen.")
        if not (config.model.residual or self._trained):
          raise errors.UserError(
            "Self-training needs a model that already segments. Train the "
            "_first_half variant, and give its model/ folder as --model."
          )
      listed = vocabulary.names
      self._classes = list(data.classes)
      self._trained |= {listed[i].casefold() for i in taught}
    return datasets.check(data)

  def trains(self, path: str) -> bool:
    return path.startswith(("head/", "tower/prompt"))

  def layout(self) -> protocol.Layout:
    side = self.config.model.window
    return parameters.layout(self.model, side, self.mesh, self.trains)

  def init(self) -> protocol.Params:
    own, backbone, layout = self.config.model, self.backbone, self.layout()
    if self._exported:
      return export.read_weights(self._exported, layout)
    if self._released and backbone.checkpoint:
      table = release.table(backbone.config, own.head == "clip_rc")
      return release.load(backbone.checkpoint, table, layout)
    loaded = backbone.load_towers(layout) if backbone.checkpoint else {}
    params = parameters.complete(
      self.model,
      own.window,
      layout,
      loaded,
      self.config.seed,
      official_head=own.official_head_init,
    )
    if own.residual:
      mean = self._images(params).mean_patch()
      params[_MEAN] = sharding.put(mean, layout[_MEAN].sharding)
    return params

  def _images(self, params: protocol.Params) -> engine.Images:
    if self._tower is None or self.config.model.num_prompts:  # Prompts train.
      self._tower = engine.Images(self.config, self.model, params)
    return self._tower

  def texts(self, params: protocol.Params) -> engine.Texts:
    if self._texts is None:
      self._texts = engine.Texts(
        self.config, self.backbone, self.model.dtype, params
      )
    return self._texts

  def examples(self, params: protocol.Params) -> protocol.Examples:
    config, data = self.config, self.data
    taught = examples.taught(config, data)
    vocabulary = names.Vocabulary(tuple(data.classes[i] for i in taught))
    classes = self.texts(params).classes(vocabulary, range(len(taught)))
    self_trains = config.data.protocol == "transductive"
    unseen = np.flatnonzero(np.isin(taught, data.unseen) & self_trains)
    self._objective = objective.Objective(config, self.model, classes, unseen)
    return examples.Stream(config, data, self._images(params)).examples()

  def loss(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    return self._objective(params, inputs, key)

  def _engines(self, params: protocol.Params) -> Any:
    """Returns a function from a vocabulary to its engine."""
    towers = self._images(params), self.texts(params)
    return functools.partial(
      engine.Engine,
      self.config,
      self.model,
      params,
      towers,
      trained=self._trained,
    )

  def evaluate(self, params: protocol.Params) -> protocol.Evaluation:
    vocabulary = names.Vocabulary(tuple(self.data.classes))
    cached = settings.caches(self.config, len(self.data.val))
    return evaluation.evaluate(
      self._engines(params)(vocabulary), self.data, cached=cached
    )

  def predictor(self, params: protocol.Params) -> predictor_lib.Predictor:
    return predictor_lib.Predictor(self._engines(params), self._classes)

  def save_assets(self, folder: pathlib.Path) -> None:
    self.backbone.save(folder)
    files.write_json(
      folder / _CLASSES,
      {"classes": self._classes, "trained": sorted(self._trained)},
    )


create = Segmentation
