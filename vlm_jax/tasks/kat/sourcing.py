"""Decides which index and generators a run reads, and stores them."""

import enum
import hashlib
import pathlib

import filelock
import ml_collections

from vlm_jax import buckets
from vlm_jax import cache
from vlm_jax import errors
from vlm_jax import files
from vlm_jax.backbones import hub
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import crops
from vlm_jax.tasks.kat import datasets
from vlm_jax.tasks.kat import embedder as embedder_lib
from vlm_jax.tasks.kat import implicit
from vlm_jax.tasks.kat import index as index_lib
from vlm_jax.tasks.kat import knowledge
from vlm_jax.tasks.kat import records

_SOURCES, _INDEX = "sources.json", "index"


class Data(enum.Enum):
  NONE = enum.auto()  # As in `predict`.
  BUILT_IN = enum.auto()
  REAL = enum.auto()
  WITH_KNOWLEDGE = enum.auto()


def kind(name: str, question: records.Question) -> Data:
  if name in datasets.BUILT_IN:
    return Data.BUILT_IN
  return Data.WITH_KNOWLEDGE if question.knowledge else Data.REAL


def _built_in_index(embedder: embedder_lib.Embedder) -> index_lib.Index:
  from vlm_jax.tasks.kat.datasets import rendered  # Imports TFDS.

  entries, home = rendered.knowledge(), cache.folder("indexes")
  identity = repr((entries, embedder.fingerprint, embedder.dtype))
  folder = home / hashlib.sha256(identity.encode()).hexdigest()[:16]
  with filelock.FileLock(home / ".lock"):
    if not folder.exists():
      index_lib.encode(folder, entries, embedder, built_in=True)
  return index_lib.Index(folder)


def _index(
  named: str,
  embedder: embedder_lib.Embedder,
  exported: pathlib.Path | None,
  data: Data,
) -> index_lib.Index | None:
  """Returns the named index, else the model's, else the built-in data's."""
  if named:
    local = pathlib.Path(named).expanduser()
    return index_lib.Index(hub.locate(named) if buckets.holds(named) else local)
  if exported and (exported / _INDEX).exists():
    stored = index_lib.Index(exported / _INDEX)
    if not (stored.about.get("built_in") and data is Data.REAL):
      return stored
  return _built_in_index(embedder) if data is Data.BUILT_IN else None


def choose(
  config: ml_collections.ConfigDict,
  embedder: embedder_lib.Embedder,
  exported: pathlib.Path | None,
  data: Data,
) -> knowledge.Sources:
  wanted, own = config.model.sources, config.model.retrieval
  windows = crops.Windows(own.short_side, own.window, own.stride, own.whole)
  index = proposer = None
  if data is Data.WITH_KNOWLEDGE:
    wanted = "none"
  if wanted in ("auto", "both", "explicit"):
    if index := _index(config.knowledge.index, embedder, exported, data):
      index.check_encoder(embedder.source, embedder.fingerprint)
    elif wanted == "auto":
      progress.say("With no knowledge.index, only implicit knowledge is read.")
      wanted = "implicit"
    else:
      raise errors.UserError(f"model.sources={wanted} needs a knowledge.index.")
  generates = wanted in ("both", "implicit")
  if wanted == "auto":
    generates = data is not Data.BUILT_IN  # No model can know its facts.
    if exported and data is Data.NONE:
      generates = bool(hub.read_config(exported, _SOURCES).get("implicit"))
  if generates:
    proposer = implicit.Proposer(config, embedder, windows)
    if exported:
      proposer.reopen(exported)
  return knowledge.Sources(config.model, embedder, windows, index, proposer)


def save(sources: knowledge.Sources, data: Data, folder: pathlib.Path) -> None:
  generates = bool(sources.proposer) or data is Data.WITH_KNOWLEDGE
  files.write_json(folder / _SOURCES, {"implicit": generates})
  if sources.index:
    sources.index.copy(folder / _INDEX)
  if sources.proposer:
    sources.proposer.save(folder)
