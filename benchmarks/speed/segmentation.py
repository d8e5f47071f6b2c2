"""ZegCLIP's and CLIP-RC's rows: random ViT-B/16 weights at 512 px."""

import dataclasses
import functools
import pathlib
from typing import Any

import jax
import numpy as np
import torch

from benchmarks import common
from benchmarks.speed import race
from benchmarks.speed import stepper
from benchmarks.speed import torch_segmenter
from vlm_jax import loading
from vlm_jax.data import image
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import objective
from vlm_jax.tasks.segmentation.datasets import classes
from vlm_jax.tasks.segmentation.datasets import rendered

_SIDE = 512
_CLASSES = {20: (classes.VOC, 10), 171: (classes.COCO_STUFF, 100)}  # Prompts.


@dataclasses.dataclass(frozen=True)
class _Brief:
  head: str
  prompts: int
  path: pathlib.Path
  batch: dict[str, np.ndarray]
  text: np.ndarray  # The embedded names.


def _random_model(head: str, prompts: int) -> torch_segmenter.Segmenter:
  torch.manual_seed(0)
  config = torch_segmenter.clip_config(full_size=True)
  return torch_segmenter.Segmenter(config, head, _SIDE, prompts)


class Ours(race.Ours):
  def __init__(
    self, folder: pathlib.Path, papers: bool, head: str, count: int
  ) -> None:
    super().__init__()
    self._names, prompts = _CLASSES[count]
    picture, mask = rendered.draw(np.random.default_rng(0))
    picture = image.resized(picture, (_SIDE, _SIDE))
    labels = image.nearest(mask.astype(np.int8), (_SIDE, _SIDE))
    (folder / "image.png").write_bytes(image.png(picture))
    size = 4 if papers else 1  # The papers' batch on each GPU.
    settings = stepper.SETTINGS | {
      "model.backbone": str(folder),
      "model.window": _SIDE,
      "predict.seen_bias": 0,
      "batch_size": size,
    }
    checkpoint = str(_random_model(head, prompts).save(folder))
    self._setup = loading.setup(
      common.config(head, "voc"), checkpoint, settings, train=True
    )
    task: Any = self._setup.task
    self._params = task.init()
    self._predictor = task.predictor(self._params)
    known = task.texts(self._params).classes(names.Vocabulary(self._names), ())
    self._loss = objective.Objective(
      task.config, task.model, known, np.zeros(0)
    )
    batch = dict(
      window=np.stack([picture] * size), labels=np.stack([labels] * size)
    )
    self._brief = _Brief(
      head, prompts, folder / "image.png", batch, np.asarray(known.mean)
    )

  def brief(self) -> _Brief:
    return self._brief

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    if job == "train":
      np.testing.assert_allclose(ours, theirs, 1e-3 if exact else 0.05)
    else:  # Random weights leave classes so close that bfloat16 swaps many.
      least = 0.999 if exact else 0.5
      np.testing.assert_array_less(least, np.mean(ours == theirs))

  def predict(self) -> np.ndarray:
    return self._predictor.segment(self._brief.path, self._names)

  @functools.cached_property
  def _step(self) -> stepper.Stepper:
    return stepper.Stepper(self._setup, self._params, self._loss)

  def train(self) -> float:
    return float(self._step(self._brief.batch)["loss"])

  def train_output(self) -> float:
    without_dropout = jax.jit(lambda *x: self._loss(*x, None).total)
    return float(without_dropout(self._params, self._brief.batch))


class Theirs(race.Theirs):
  def __init__(self, brief: _Brief, *form: Any) -> None:
    super().__init__(*form)
    self._brief, self._text = brief, self.put(brief.text).to(self.dtype)
    model = _random_model(brief.head, brief.prompts).to(self.device, self.dtype)
    self._model = model
    self.compile(*model.parts())
    trained = [p for p in model.parameters() if p.requires_grad]
    self._optimizer = torch.optim.AdamW(trained, 0.0, fused=True)

  @torch.no_grad()
  def predict(self) -> np.ndarray:
    images = self.put(image.read(self._brief.path)[None])
    logits, _ = self._model.eval()(images, self._text)
    # Chances in bfloat16 would tie. One window needs none, and this is faster.
    return logits[0].max(0).indices.cpu().numpy()

  def _loss(self, train: bool) -> torch.Tensor:
    images, labels = map(self.put, self._brief.batch.values())
    return self._model.train(train).loss(images, self._text, labels)

  def train(self) -> float:
    self._optimizer.zero_grad()
    loss = self._loss(train=True)
    loss.backward()
    self._optimizer.step()
    return float(loss.detach())

  @torch.no_grad()
  def train_output(self) -> float:
    return float(self._loss(train=False))
