"""DisTime as the trainer and the commands see it."""

import dataclasses
import functools
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections

from vlm_jax import sharding
from vlm_jax.backbones import pretrained
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights
from vlm_jax.data import frame_features
from vlm_jax.layers import linear
from vlm_jax.layers import precision
from vlm_jax.layers import resize
from vlm_jax.tasks.distime import answering
from vlm_jax.tasks.distime import datasets
from vlm_jax.tasks.distime import engine as engine_lib
from vlm_jax.tasks.distime import evaluation
from vlm_jax.tasks.distime import examples
from vlm_jax.tasks.distime import losses
from vlm_jax.tasks.distime import model as model_lib
from vlm_jax.tasks.distime import parameters
from vlm_jax.tasks.distime import predictor as predictor_lib
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import release
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import search
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import similarity
from vlm_jax.training import export
from vlm_jax.training import protocol

_VOCABULARY = ("backbone/decoder/embedding", "backbone/decoder/head")
_VISION = "backbone/vision/"


class _Task:
  """The data and the scoring, which do not depend on the kind of model."""

  def __init__(
    self, config: ml_collections.ConfigDict, mesh: jax.sharding.Mesh
  ) -> None:
    self.config, self.mesh = config, mesh

  def read(self, *, train: bool) -> str:
    self.data = datasets.load(self.config.data, train=train)
    return self.data.digest

  def answerer(self, params: protocol.Params) -> answering.Answerer:
    raise NotImplementedError

  def predictor(self, params: protocol.Params) -> predictor_lib.Predictor:
    return predictor_lib.Predictor(self.answerer(params))

  def evaluate(self, params: protocol.Params) -> protocol.Evaluation:
    return evaluation.evaluate(self.answerer(params), self.data)


class ZeroShot(_Task):
  """Grounding by image-text similarity, with nothing to train."""

  @functools.cached_property
  def _grounder(self) -> similarity.Grounder:
    return similarity.Grounder(self.config, self.config.model.backbone)

  def layout(self) -> protocol.Layout:
    return {}  # It has no training step to lay out.

  def init(self) -> protocol.Params:
    return self._grounder.encoder.params

  def trains(self, path: str) -> bool:
    return False

  def answerer(self, params: protocol.Params) -> answering.Answerer:
    finder = search.Search(self.config, self._grounder, self._grounder)
    return answering.Answerer(self.config, finder, None)


class DisTime(_Task):
  """A backbone with time tokens. Nothing is fetched until it is needed."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    mesh: jax.sharding.Mesh,
    start: protocol.Start,
  ) -> None:
    super().__init__(config, mesh)
    self._exported, self._with_weights = start.exported, start.with_weights
    self._features: frame_features.FrameFeatures | None = None

  @functools.cached_property
  def backbone(self) -> pretrained.Backbone:
    if self._exported:
      return pretrained.Backbone.reopen(self._exported)
    source = self.config.model.backbone
    return release.adapt(
      pretrained.fetch(source, with_weights=self._with_weights)
    )

  @functools.cached_property
  def model(self) -> model_lib.DisTime:
    own, backbone = self.config.model, self.backbone.config
    lora = linear.Lora(**own.lora) if own.lora.rank else None
    dtype = precision.resolve(self.config.dtype)
    return model_lib.DisTime(
      model_lib.Config(
        backbone.decoder.blocks.width,
        backbone.decoder.vocab_size,
        own.num_anchors,
        own.sigma,
        settings.uses_evidence(own),
        own.direct,
        own.reencode,
      ),
      video_llm.VideoLLM(backbone, lora, self.config.remat, dtype),
    )

  @functools.cached_property
  def frame_shape(self) -> tuple[int, int]:
    """The side of a frame in pixels, and in tokens."""
    own, backbone = self.config.model, self.backbone.config
    size = own.frame_size or backbone.vision.image_size
    side = backbone.grid_side(size)
    return size, min(own.token_side or side, side)

  @functools.cached_property
  def prompter(self) -> prompts.Prompter:
    wording = prompts.WORDINGS[self.config.model.prompts]
    if caption := self.config.predict.caption_prompt:
      wording = dataclasses.replace(wording, caption=caption)
    return prompts.Prompter(
      self.backbone.config, self.backbone.tokenizer, wording
    )

  @functools.cached_property
  def packer(self) -> rows.Packer:
    frames, side = self.config.model.num_frames, self.frame_shape[1]
    opening = self.prompter.opening(frames, side**2)
    return rows.Packer(opening, self.prompter.stamp)

  @functools.cached_property
  def _programs(self) -> engine_lib.Programs:
    return engine_lib.Programs(
      self.model, self.prompter.stop, self.config.predict
    )

  def features(self, params: protocol.Params) -> frame_features.FrameFeatures:
    """Returns the frozen tower, which gives a frame's tokens [n, D]."""
    if self._features is None:
      (size, side), llm = self.frame_shape, self.model.backbone
      tower = video_llm.FrameEncoder(llm.config, llm.dtype)

      def encode(vision: Any, frames: jax.Array) -> jax.Array:
        grids: Any = tower.apply({"params": weights.unflatten(vision)}, frames)
        tokens = resize.grid(grids, side, "area").astype(llm.dtype)
        return tokens.reshape(len(frames), side * side, -1)

      self._features = frame_features.FrameFeatures(
        encode,
        weights.within(_VISION, params),
        size=size,
        settings=(llm.config.vision, llm.config.connector, side, llm.dtype),
        cached=self.config.data.cache_features,
      )
    return self._features

  def trains(self, path: str) -> bool:
    if path in _VOCABULARY:
      return self.config.model.train_vocabulary
    return not path.startswith("backbone/") or "/lora_" in path

  def layout(self) -> protocol.Layout:
    self.packer  # noqa: B018 - Checks the frame size before weights are read.
    return parameters.layout(self.model, self.mesh, self.trains)

  def init(self) -> protocol.Params:
    layout = self.layout()
    if self._exported:
      return export.read_weights(self._exported, layout)
    loaded = {}
    if checkpoint := self.backbone.checkpoint:
      table = weights.under("backbone", self.backbone.table)
      if release.is_release(checkpoint):
        checkpoint, table = release.with_time_modules(checkpoint, table, layout)
      loaded = weights.load(checkpoint, table, layout)
    return parameters.complete(self.model, layout, loaded, self.config.seed)

  def examples(self, params: protocol.Params) -> protocol.Examples:
    return examples.Stream(
      self.config,
      self.data.train,
      self.prompter,
      self.packer,
      self.features(params),
    ).examples()

  def loss(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    inputs, targets = inputs
    outputs: Any = self.model.apply(
      {"params": weights.unflatten(params)},
      inputs,
      targets.label_at,
      rngs={"dropout": key} if self.config.model.lora.dropout else {},
    )
    summed = self.config.loss.summed_dfl
    terms = losses.terms(outputs[0], outputs[1], targets, summed_dfl=summed)
    total = jnp.stack(list(terms.values())).sum()
    return protocol.Loss(total, terms, targets.count.sum())

  def engine(self, params: protocol.Params) -> engine_lib.Engine:
    own = {k: v for k, v in params.items() if not k.startswith(_VISION)}
    mesh, own = sharding.localised(self.mesh, own)
    return engine_lib.Engine(
      self.config,
      mesh,
      self.prompter,
      self.packer,
      self.features(params),
      self._programs,
      own,
    )

  def answerer(self, params: protocol.Params) -> answering.Answerer:
    running = self.engine(params)
    scanner: Any = running
    if not self.model.config.evidence:
      scanner = similarity.Grounder(self.config, self.config.predict.scanner)
    finder = search.Search(self.config, running, scanner)
    return answering.Answerer(self.config, finder, running)

  def save_assets(self, folder: pathlib.Path) -> None:
    self.backbone.save(folder)

  def save_merged(self, folder: pathlib.Path, params: protocol.Params) -> None:
    """Writes the backbone alone, with its adapters added into its weights."""
    own = sharding.to_host(weights.within("backbone/", params))
    if lora := self.model.backbone.lora:
      own = weights.flatten(linear.merge_lora(weights.unflatten(own), lora))
    self.backbone.save_for_transformers(folder, own)


def create(
  config: ml_collections.ConfigDict,
  mesh: jax.sharding.Mesh,
  start: protocol.Start,
) -> DisTime | ZeroShot:
  if config.model.kind == "similarity":
    return ZeroShot(config, mesh)
  return DisTime(config, mesh, start)
