"""KAT as the trainer and the commands see it."""

import dataclasses
import functools
import pathlib
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax import errors
from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.backbones import hub
from vlm_jax.backbones import t5
from vlm_jax.backbones import weights
from vlm_jax.data import pipeline
from vlm_jax.layers import precision
from vlm_jax.tasks.kat import datasets
from vlm_jax.tasks.kat import embedder
from vlm_jax.tasks.kat import evaluation
from vlm_jax.tasks.kat import knowledge
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import predictor as predictor_lib
from vlm_jax.tasks.kat import reader as reader_lib
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat import settings
from vlm_jax.tasks.kat import sourcing
from vlm_jax.training import export
from vlm_jax.training import protocol

_JOINED_TOKENS = 256
_MAX_ANSWER = 64


class Kat:
  """The reader and its sources. Nothing is fetched until it is needed."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    mesh: jax.sharding.Mesh,
    start: protocol.Start,
  ) -> None:
    self.config, self.mesh = config, mesh
    self._exported, self._with_weights = start.exported, start.with_weights
    self._dtype = precision.resolve(config.dtype)
    self.embedder = embedder.Embedder(
      config.model.retrieval.encoder, self._dtype
    )
    self._data = sourcing.Data.NONE
    self._train: datasets.Questions = []

  @functools.cached_property
  def backbone(self) -> t5.Backbone:
    if self._exported:
      return t5.Backbone.reopen(self._exported)
    return t5.fetch(self.config.model.backbone, with_weights=self._with_weights)

  @functools.cached_property
  def reader(self) -> reader_lib.Reader:
    own, base = self.config.model, self.backbone.config
    shape = dataclasses.replace(
      base,
      encoder=dataclasses.replace(base.encoder, dropout=own.dropout),
      decoder=dataclasses.replace(base.decoder, dropout=own.dropout),
      context_positions=own.official_context_positions,
    )
    return reader_lib.Reader(
      t5.T5(shape, self.config.remat, self._dtype),
      own.entries + settings.MAX_GUESSES,
      own.reasoning == "pooled",
    )

  @functools.cached_property
  def packer(self) -> passages.Packer:
    own = self.config.model
    joined = own.reasoning == "none"
    limit = max(own.passage_tokens, _JOINED_TOKENS * joined)
    return passages.Packer(
      self.backbone.tokenizer, own.markers, limit, joined, own.official_passages
    )

  @functools.cached_property
  def sources(self) -> knowledge.Sources:
    return sourcing.choose(
      self.config, self.embedder, self._exported, self._data
    )

  def read(self, *, train: bool) -> str:
    self._train, self.val = datasets.load(self.config.data, train=train)
    questions = self._train + self.val
    self._data = sourcing.kind(self.config.data.name, self.val[0])
    digest = datasets.check(questions)
    for question in questions:
      self.packer.check(question.text)
    index = self.sources.index if self._with_weights else None
    return digest + (index.about["digest"] if index else "")

  def trains(self, path: str) -> bool:
    is_table = path in ("embedding", "head")
    return self.config.model.train_embeddings or not is_table

  def layout(self) -> protocol.Layout:
    shapes = t5.shapes(self.reader.model)
    return weights.layout(self.mesh, shapes, self._dtype, self.trains)

  def init(self) -> protocol.Params:
    model, layout, loaded = self.reader.model, self.layout(), {}
    if self._exported:
      return export.read_weights(self._exported, layout)
    if self.backbone.checkpoint:
      loaded = self.backbone.load(model.config, layout)
    return weights.complete(
      lambda key, _: t5.create(model, key), layout, loaded, self.config.seed
    )

  def _training_knowledge(self) -> list[records.Knowledge]:
    if not self._with_weights:
      return [knowledge.longest(self.config.model)] * len(self._train)
    if self.sources.proposer:
      self.sources.proposer.learn(self._train)
    return list(processes.spread(self.sources.gather, self._train))

  def examples(self, params: protocol.Params) -> protocol.Examples:
    import grain  # Slow to import, and prediction does not need it.

    train, packer, seed = self._train, self.packer, self.config.seed
    read = self._training_knowledge()
    count = max(
      map(len, map(packer.rows, (q.text for q in train), read, strict=True))
    )
    longest = max(
      {a for q in train for a in q.answers}, key=lambda a: len(packer.target(a))
    )
    if (length := len(packer.target(longest))) > _MAX_ANSWER:
      raise errors.UserError(
        f"The answer {longest[:40]!r}... has over {_MAX_ANSWER} tokens."
      )

    def example(index: int, rng: np.random.Generator) -> dict[str, Any]:
      question = train[index]
      answer = question.answers[rng.integers(len(question.answers))]
      inputs = dict(
        packed=packer.pack(packer.rows(question.text, read[index]), count),
        target=passages.padded(
          packer.target(answer), pipeline.bucket(length, 4)
        ),
      )
      return {"id": index, "inputs": inputs}

    order = grain.MapDataset.range(len(train)).shuffle(seed).repeat()
    return protocol.Examples(
      order.random_map(example, seed=seed),
      len(train),
      lambda index: f"question {train[index].id}",
    )

  def loss(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    return self.reader.loss(params, inputs, key)

  def evaluate(self, params: protocol.Params) -> protocol.Evaluation:
    return evaluation.evaluate(self.predictor(params), self.val)

  def predictor(self, params: protocol.Params) -> predictor_lib.Predictor:
    others = (
      export.read_weights(hub.locate(str(folder)), self.layout())
      for folder in self.config.predict.ensemble
    )
    mesh, members = sharding.localised(self.mesh, [params, *others])
    return predictor_lib.Predictor(
      self.config.predict, mesh, self.sources, self.packer, self.reader, members
    )

  def save_assets(self, folder: pathlib.Path) -> None:
    self.backbone.save(folder)
    sourcing.save(self.sources, self._data, folder)


create = Kat
