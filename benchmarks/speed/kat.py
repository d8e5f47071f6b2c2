"""KAT's rows: the default config's models, or a random T5-base and CLIP.

The texts are random words, about as long as OK-VQA's and WordNet's.
"""

import dataclasses
import functools
import pathlib
import re
from typing import Any

import numpy as np
import torch
from torch.nn import functional
import transformers

from benchmarks import common
from benchmarks import full_size
from benchmarks.speed import race
from benchmarks.speed import stepper
from vlm_jax import loading
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import hub
from vlm_jax.backbones import t5
from vlm_jax.data import pipeline
from vlm_jax.tasks.kat import embedder
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat import settings
from vlm_jax.tasks.segmentation.datasets import classes

_QUESTIONS, _ENTRIES, _TOKENS, _INDEXED = 4, 40, 64, 128
_WORDS = sorted({*re.findall("[a-z]+", " ".join(classes.COCO_STUFF))})
_VOCABULARY = [*_WORDS, "question", "title", "context", "is", "a"]


def _words(rng: np.random.Generator, fewest: int, most: int) -> str:
  return " ".join(rng.choice(_WORDS, rng.integers(fewest, most + 1)))


def _entries(rng: np.random.Generator, count: int) -> list[records.Explicit]:
  return [
    records.Explicit(_words(rng, 1, 3), _words(rng, 3, 22))
    for _ in range(count)
  ]


class OurIndex(race.Ours):
  def __init__(self, folder: pathlib.Path, random_weights: bool) -> None:
    super().__init__()
    source = settings.get_config().model.retrieval.encoder
    if random_weights:
      source = full_size.random_clip(folder, _VOCABULARY)
    self._embedder = embedder.Embedder(source, self.machine().dtype)
    entries = _entries(np.random.default_rng(0), _INDEXED)
    self._texts = [*map(records.sentence, entries)]

  def brief(self) -> tuple[str, list[str]]:
    return self._embedder.source, self._texts

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    cosines = np.sum(ours * theirs, -1)
    np.testing.assert_array_less(0.9999 if exact else 0.99, cosines)

  def index(self) -> np.ndarray:
    return self._embedder.encode_texts(self._texts)


class TheirIndex(race.Theirs):
  """If tuned, pads less where the tower allows that."""

  def __init__(self, brief: tuple[str, list[str]], *form: Any) -> None:
    super().__init__(*form)
    source, self._texts = brief
    self._backbone = dual_encoder.fetch(source, with_weights=False)
    self._model = transformers.AutoModel.from_pretrained(
      hub.locate(source), dtype=self.dtype
    ).to(self.device)
    self.compile(*self._model.text_model.encoder.layers)

  @torch.no_grad()
  def index(self) -> np.ndarray:
    ids = self._backbone.tokens(self._texts, cut=True)
    if not self.tuned:
      spare = self._backbone.config.text_length - ids.shape[1]
      ids = np.pad(ids, ((0, 0), (0, spare)), "edge")
    size = 32 if self.device == "cpu" else 128
    vectors = [
      self._model.get_text_features(part).pooler_output
      for part in self.put(ids).long().split(size)
    ]
    return functional.normalize(torch.cat(vectors).float()).cpu().numpy()


@dataclasses.dataclass(frozen=True)
class _Brief:
  source: str
  texts: list[str]  # Each question's passages in turn.
  targets: np.ndarray
  steps: int


class OurReader(race.Ours):
  """Neither side has dropout, so that their losses agree."""

  def __init__(self, folder: pathlib.Path, random_weights: bool) -> None:
    super().__init__()
    source = settings.get_config().model.backbone
    if random_weights:
      source = full_size.random_t5(folder, _VOCABULARY)
    own = {"model.backbone": source, "model.dropout": 0}
    self._setup = loading.setup(
      common.config("kat", "okvqa"), None, stepper.SETTINGS | own
    )
    self._task: Any = self._setup.task
    self._params, rng = self._task.init(), np.random.default_rng(0)
    self._questions = [
      records.Question(i, folder, _words(rng, 5, 13)) for i in range(_QUESTIONS)
    ]
    self._knowledge = [
      records.Knowledge(tuple(_entries(rng, _ENTRIES))) for _ in self._questions
    ]
    answers = (self._task.packer.target(_words(rng, 1, 2)) for _ in range(4))
    self._targets = np.stack([passages.padded(ids, 8) for ids in answers])
    self._asked = [question.text for question in self._questions]
    self._predictor = self._task.predictor(self._params)

  def brief(self) -> _Brief:
    config, packer = self._task.config, self._task.packer
    texts = sum(
      map(packer.texts, self._asked, self._knowledge, strict=True), []
    )
    return _Brief(
      config.model.backbone, texts, self._targets, config.predict.max_new_tokens
    )

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    if job == "train":
      np.testing.assert_allclose(ours, theirs, 1e-3 if exact else 0.05)
    else:
      same = np.mean(np.equal(ours, theirs))
      assert same >= (1 if exact else 0.5), (ours, theirs)

  def answer(self) -> list[str]:
    answers = self._predictor.read(self._questions, self._knowledge)
    return [answer.text for answer in answers]

  @functools.cached_property
  def _step(self) -> stepper.Stepper:
    return stepper.Stepper(self._setup, self._params, self._task.loss)

  def train(self) -> float:
    packer = self._task.packer
    rows = [*map(packer.rows, self._asked, self._knowledge, strict=True)]
    count = max(map(len, rows))
    packed = pipeline.stack(packer.pack(own, count) for own in rows)
    return float(self._step(dict(packed=packed, target=self._targets))["loss"])


class TheirReader(race.Theirs):
  """Fusion-in-Decoder. If plain, every passage is padded to 64 tokens.

  If tuned, passages are batched by length, and the decoder sees no padding.
  """

  def __init__(self, brief: _Brief, *form: Any) -> None:
    super().__init__(*form)
    self._brief = brief
    self._tokenizer = t5.fetch(brief.source, with_weights=False).tokenizer
    self._model = transformers.T5ForConditionalGeneration.from_pretrained(
      hub.locate(brief.source), dtype=self.dtype
    )
    self._model.to(self.device).eval()
    self.compile(*(block.layer[-1] for block in self._model.encoder.block))
    self._optimizer = torch.optim.AdamW(
      self._model.parameters(), 0.0, fused=True
    )

  def _states(self, rows: list[list[int]], length: int) -> tuple:
    ids = self.put(np.stack([passages.padded(row, length) for row in rows]))
    real = ids != passages.PADDING
    return self._model.encoder(ids.long() * real, real)[0], real

  def _by_length(self, rows: list[list[int]]) -> tuple:
    order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
    each: list[Any] = [None] * len(rows)
    for part in np.array_split(order, 4):
      own = [rows[i] for i in part]
      states, _ = self._states(own, len(own[-1]))
      for i, x in zip(part, states, strict=True):
        each[i] = x[: len(rows[i])]
    joined = [
      torch.cat(each[i : i + _ENTRIES]) for i in range(0, len(rows), _ENTRIES)
    ]
    states = torch.nn.utils.rnn.pad_sequence(joined, batch_first=True)
    lengths = self.put([*map(len, joined)])[:, None]
    return states, torch.arange(states.shape[1], device=self.device) < lengths

  def _encode(self) -> dict[str, Any]:
    rows = [
      self._tokenizer.encode(text)[: _TOKENS - 1] + [t5.STOP]
      for text in self._brief.texts
    ]
    states, real = (
      self._by_length(rows) if self.tuned else self._states(rows, _TOKENS)
    )
    states = states.reshape(_QUESTIONS, -1, states.shape[-1])
    return dict(
      encoder_outputs=transformers.modeling_outputs.BaseModelOutput(states),
      attention_mask=real.reshape(_QUESTIONS, -1),
    )

  @torch.no_grad()
  def answer(self) -> list[str]:
    said = self._model.generate(
      **self._encode(), max_new_tokens=self._brief.steps
    )
    return [self._tokenizer.decode(ids).strip() for ids in said.tolist()]

  def train(self) -> float:
    labels = self.put(self._brief.targets).long()
    labels = labels.masked_fill(labels == passages.PADDING, -100)
    self._optimizer.zero_grad()
    logits = self._model(**self._encode(), labels=labels).logits.float()
    each = functional.cross_entropy(logits.mT, labels, reduction="none")
    loss = (each.sum(1) / (labels >= 0).sum(1)).mean()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
    self._optimizer.step()
    return float(loss.detach())
