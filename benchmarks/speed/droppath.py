"""DropPath's rows: the default template, or the paper's with random weights."""

import dataclasses
import functools
import itertools
import pathlib
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks import common
from benchmarks.speed import race
from benchmarks.speed import stepper
from benchmarks.speed import torch_droppath
from vlm_jax import loading
from vlm_jax.data import pipeline
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import network
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import ranking

_VIDEOS = 8
_PLAIN_STRATEGIES = 8  # All cost the plain peer the same, so it runs few.
# The paper's template, less what the peer does not have.
_PAPER = {
  "model.backbone": "densenet121",
  "model.gate_head": False,
  "data.name": "rendered_motion",
  "loss.dropout": 0,
  "loss.weight_decay": 0,
  "optimizer.name": "adamw",
  "optimizer.clip_norm": 1,
  "batch_size": 4,
}


@dataclasses.dataclass(frozen=True)
class _Brief:
  network: network.Config
  params: dict[str, np.ndarray]
  trained: set[str]
  cutter: clips.Cutter
  sources: list[clips.Source]
  labels: list[int]
  masks: list[dict[str, bool]]  # Of each strategy, in sorted order.
  batch: dict[str, np.ndarray]
  penalty: tuple[float, int]


class Ours(race.Ours):
  def __init__(self, _: pathlib.Path, random_weights: bool) -> None:
    super().__init__()
    self._setup = loading.setup(
      common.config("droppath", "ssv1" if random_weights else ""),
      None,
      stepper.SETTINGS | (_PAPER if random_weights else {}),
      train=True,
    )
    self._task = task = self._setup.task
    task.read(train=True)
    self._params = params = task.init()
    # A classifier of zeros would give every strategy the same loss.
    head, rng = params["head/kernel"], np.random.default_rng(0)
    params["head/kernel"] += 0.05 * rng.standard_normal(head.shape, np.float32)
    self._videos = dict(itertools.islice(task.ranking.items(), _VIDEOS))
    self._chosen = sorted(ranking.propose(task, params))
    self._examples = task.examples(params)
    self._batch = pipeline.stack(
      self._examples.dataset[i]["inputs"] for i in range(task.config.batch_size)
    )
    self._batch["gated"][:] = True

  def brief(self) -> _Brief:
    task, params = self._task, self._params
    masks = posterior.Posterior(task.architecture, params).masks(self._chosen)
    return _Brief(
      task.network.config,
      {path: np.asarray(x) for path, x in params.items()},
      {*filter(task.trains, params)},
      task.cutter,
      [*self._videos.values()],
      [*map(task.class_id, self._videos)],
      [
        {path: x[index].item() for path, x in masks.items()}
        for index in range(len(self._chosen))
      ],
      self._batch,
      (task.config.loss.weight_reg, self._examples.per_epoch),
    )

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    rtol, atol = (1e-3, 0) if exact or job == "train" else (0.1, 0.03)
    np.testing.assert_allclose(ours[-len(theirs) :], theirs, rtol, atol)

  def search(self) -> np.ndarray:
    _, losses = ranking.score(
      self._task, self._params, self._chosen, self._videos
    )
    return losses

  @functools.cached_property
  def _step(self) -> stepper.Stepper:
    return stepper.Stepper(self._setup, self._params, self._task.loss)

  def train(self) -> list[float]:
    """Each side has its own gate noise, so only the penalties can agree."""
    return [float(self._step(self._batch)["loss/penalty"])]


class Theirs(race.Theirs):
  """If plain, decodes the clips and runs the template for each strategy.

  If tuned, decodes once, skips closed branches, and shares common beginnings.
  """

  def __init__(self, brief: _Brief, *form: Any) -> None:
    super().__init__(*form)
    self._brief, self._labels = brief, self.put(brief.labels)
    self._model = model = torch_droppath.Template(
      brief.network, brief.params, brief.trained
    )
    self._forward = model.forward
    if self.tuned:
      self._forward = torch.compile(model.forward, dynamic=False)
    self._trained = [x for x in model.tensors.values() if x.requires_grad]
    self._optimizer = torch.optim.AdamW(self._trained, 0.0, fused=True)

  def _precision(self) -> torch.autocast:
    enabled = self.dtype == torch.bfloat16
    return torch.autocast(self.device, torch.bfloat16, enabled=enabled)

  def _clips(self) -> torch.Tensor:
    read = functools.partial(self._brief.cutter.evenly, count=1)
    return self.put(
      np.concatenate([*pipeline.ahead(read, self._brief.sources)])
    )

  def share(self, job: str) -> float:
    few = job == "search" and not self.tuned
    return _PLAIN_STRATEGIES / len(self._brief.masks) if few else 1.0

  @torch.no_grad()
  def search(self) -> list[float]:
    model, masks = self._model, self._brief.masks
    with self._precision():
      if self.tuned:
        each = model.sweep(self._clips(), masks)
      else:
        few = masks[-_PLAIN_STRATEGIES:]
        each = (model.forward(self._clips(), own) for own in few)
      losses = [functional.cross_entropy(x, self._labels) for x in each]
    return torch.stack(losses).tolist()

  def train(self) -> list[float]:
    batch = self._brief.batch
    self._optimizer.zero_grad()
    with self._precision():
      logits = self._forward(self.put(batch["clip"]))
    penalty = self._model.penalty(*self._brief.penalty)
    labels = self.put(batch["label"]).long()
    (functional.cross_entropy(logits, labels) + penalty).backward()
    torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
    self._optimizer.step()
    return [float(penalty.detach())]
