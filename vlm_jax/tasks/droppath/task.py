"""Variational DropPath as the trainer and the commands see it."""

import dataclasses
import functools
import pathlib
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax import files
from vlm_jax import sharding
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights
from vlm_jax.data import folders
from vlm_jax.data import text
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import datasets
from vlm_jax.tasks.droppath import evaluation
from vlm_jax.tasks.droppath import examples
from vlm_jax.tasks.droppath import inflation
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.tasks.droppath import objective
from vlm_jax.tasks.droppath import predictor as predictor_lib
from vlm_jax.tasks.droppath import pruning
from vlm_jax.tasks.droppath import scenes
from vlm_jax.tasks.droppath import settings
from vlm_jax.tasks.droppath.datasets import records
from vlm_jax.training import export
from vlm_jax.training import protocol

_FACTS = "network.json"
_CLASSIFIER = ("head/kernel", "head/bias")
_ADDED = ("/s/", "/t/", "/norm/", "head/", "/gate/")


@dataclasses.dataclass
class Facts:
  """What a model owes to its backbone and its training data."""

  architecture: str = ""
  strategy: str = ""  # That of the weights. A template has none.
  classes: list[str] = dataclasses.field(default_factory=list)
  size: int = 0
  scene: bool = True  # Whether the network has been shown scenes.
  ranking: list[str] = dataclasses.field(default_factory=list)  # Held out.


class DropPath:
  """A template with gates or, given `model.strategy`, one fixed network."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    mesh: jax.sharding.Mesh,
    start: protocol.Start,
  ) -> None:
    self.config, self.mesh = config, mesh
    self.exported, self._with_weights = start.exported, start.with_weights
    self.facts, self._new_classes = Facts(), False
    if exported := start.exported:
      with text.at(exported / _FACTS):
        self.facts = Facts(**hub.read_config(exported, _FACTS))
      if self.facts.strategy not in ("", config.model.strategy):
        raise errors.UserError(
          f"{exported} holds one strategy, so model.strategy cannot change. "
          "Give its template as --model."
        )

  @functools.cached_property
  def _backbone(self) -> inflation.Backbone:
    if self.exported:
      return inflation.Backbone(self.facts.architecture)
    return inflation.fetch(
      self.config.model.backbone, with_weights=self._with_weights
    )

  @functools.cached_property
  def architecture(self) -> architectures.Architecture:
    return architectures.named(self._backbone.architecture)

  @functools.cached_property
  def network(self) -> network_lib.Network:
    if not self.facts.classes:
      raise errors.UserError(
        "This network has no classes yet. Train it, and give its model/ folder "
        "as --model."
      )
    return settings.network(self.config, self.architecture, self.facts.classes)

  @property
  def cutter(self) -> clips.Cutter:
    own = self.config.model
    size = own.size or self.facts.size
    scene = {"auto": self.facts.scene, "keep": True, "remove": False}[own.scene]
    return clips.Cutter(
      own.num_frames, own.stride, size, own.keep_aspect, scene
    )

  @functools.cached_property
  def _class_ids(self) -> dict[str, int]:
    return {folders.fold(name): i for i, name in enumerate(self.facts.classes)}

  def class_id(self, video: records.Video) -> int:
    if (found := self._class_ids.get(folders.fold(video.label))) is None:
      raise errors.UserError(
        f"{video.path} is of the class {video.label!r}, which the model's "
        "training videos do not have."
      )
    return found

  def _adopt_classes(self, data: records.Dataset) -> None:
    named = {folders.fold(v.label): v.label for v in data.train or data.val}
    if len(named) < 2:
      raise errors.UserError("The videos need two classes or more.")
    if not named.keys() <= {*map(folders.fold, self.facts.classes)}:
      if self.exported:
        progress.say("These classes are new, so the classifier starts afresh.")
      self.facts.classes, self._new_classes = sorted(named.values()), True
      self.facts.size = 0

  def read(self, *, train: bool, search: bool = False) -> str:
    config, facts = self.config, self.facts
    data = datasets.load(config.data)
    kept: datasets.Videos = []
    held: datasets.Videos = []
    if train and not data.train:
      raise errors.UserError(
        f"{config.data.root} has no training split; `eval` needs none."
      )
    if train or not self.exported:
      self._adopt_classes(data)
    if train:
      share = 0 if config.model.strategy else config.data.ranking_share
      kept, held = datasets.cut(data.train, share)
      facts.ranking = [video.name for video in held]
    elif search:
      names = set(facts.ranking)
      held = [video for video in data.train if video.name in names]
      if not held or names - {video.name for video in held}:
        raise errors.UserError(
          "Ranking needs the videos that the template's training held out. "
          "Give the same data.name and data.root, and train with a "
          "data.ranking_share that leaves some."
        )
    for video in (*held, *data.val):
      self.class_id(video)
    probed = datasets.probe([*kept, *held, *data.val], config.model.fps)
    self.ranking, self._val = (
      {video: probed[video] for video in part} for part in (held, data.val)
    )
    self._train = {video: probed[video] for video in kept}
    self._flips = {"auto": data.flips, "yes": True, "no": False}[
      config.data.flip
    ]
    sides = [min(probed[video].shape) for video in kept or data.val]
    facts.size = facts.size or settings.size_for(float(np.median(sides)))
    return datasets.digest(probed.items())

  def trains(self, path: str) -> bool:
    if self.config.model.train_2d or self.config.model.backbone in (
      architectures.BUILDERS
    ):
      return True
    return any(part in path for part in _ADDED)

  def _start(self, layout: protocol.Layout) -> weights.Checkpoint:
    """Returns the tensors that do not start at random."""
    config = self.network.config
    if self.exported:
      stored = export.open_weights(self.exported)
      new = {*_CLASSIFIER} if self._new_classes else set()
      if self.facts.strategy != self.config.model.strategy:
        stored = pruning.prune(stored, config, layout)
      weights.check_names(stored.keys(), layout.keys())
      return {path: read for path, read in stored.items() if path not in new}
    if self._backbone.checkpoint is None:
      return {}
    template = inflation.inflate(
      self._backbone.checkpoint, config, self.config.model.temporal_init
    )
    return pruning.prune(template, config, layout)

  def layout(self) -> protocol.Layout:
    return sharding.layout(self.mesh, network_lib.shapes(self.network))

  def init(self) -> protocol.Params:
    layout = self.layout()
    start = self._start(layout)
    return weights.complete(
      lambda key, _: network_lib.create(self.network, key),
      layout,
      weights.load(start, weights.own_table(start), layout),
      self.config.seed,
    )

  def examples(self, params: protocol.Params) -> protocol.Examples:
    config, videos = self.config, self._train
    # The built-in clips keep theirs, so that all-S sees no trace of motion.
    choose = config.model.scene == "auto" and config.data.root
    if choose and self._new_classes and self._with_weights:
      self.facts.scene = scenes.needed(
        self.network, params, self.mesh, self.cutter, videos
      )
    labelled = [(videos[video], self.class_id(video)) for video in videos]
    return examples.Stream(
      config, self.cutter, labelled, self._flips
    ).examples()

  def loss(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    own = objective.Objective(self.network, self.config.loss, len(self._train))
    return own(params, inputs, key)

  def evaluate(self, params: protocol.Params) -> protocol.Evaluation:
    result = evaluation.evaluate(self.predictor(params), self.cutter, self._val)
    flops = pruning.Costs(self.network, self.cutter.shape).flops()
    result.metrics["gflops"] = flops / 1e9
    if self.config.model.strategy or not self.facts.ranking:
      return result
    advice = " This is a template: `search` draws strategies from it."
    return dataclasses.replace(result, summary=result.summary + advice)

  def predictor(self, params: protocol.Params) -> predictor_lib.Predictor:
    mesh, params = sharding.localised(self.mesh, params)
    return predictor_lib.Predictor(
      self.network,
      params,
      self.facts.classes,
      self.cutter,
      mesh,
      fps=self.config.model.fps,
      count=self.config.predict.num_clips,
    )

  def save_assets(self, folder: pathlib.Path) -> None:
    facts = dataclasses.replace(
      self.facts,
      architecture=self._backbone.architecture,
      strategy=self.config.model.strategy,
      scene=self.cutter.scene,
    )
    files.write_json(folder / _FACTS, dataclasses.asdict(facts))


create = DropPath
