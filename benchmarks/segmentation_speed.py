"""Times ZegCLIP and CLIP-RC at 512 px beside PyTorch.

python -m benchmarks.segmentation_speed [--peer_dtypes float32] [--rounds 3]

Both sides hold the same random weights of ViT-B/16's size, and must agree on
the mask and, without dropout, on the loss. Names are embedded beforehand.
The plain peer has a process of its own. The `huge_pages` one shares ours, and
so has the allocator setting that our command makes.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import os
import pathlib
import tempfile
from typing import Any

import jax
import numpy as np
import torch

from benchmarks import common
from benchmarks import torch_segmenter
from vlm_jax import loading
from vlm_jax import memory
from vlm_jax import sharding
from vlm_jax.data import image
from vlm_jax.layers import precision
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import objective
from vlm_jax.tasks.segmentation.datasets import classes
from vlm_jax.tasks.segmentation.datasets import rendered
from vlm_jax.training import step as step_lib

_SIDE = 512
_CLASSES = {20: (classes.VOC, 10), 171: (classes.COCO_STUFF, 100)}  # Prompts.


@dataclasses.dataclass(frozen=True)
class _Case:
  path: pathlib.Path
  images: np.ndarray
  labels: np.ndarray
  names: tuple[str, ...]


class _Ours:
  def __init__(self, checkpoint: pathlib.Path, head: str, case: _Case) -> None:
    settings = {
      "model.backbone": str(checkpoint.parent),
      "model.window": _SIDE,
      "predict.seen_bias": 0,
      "optimizer.learning_rate": 0,
      "batch_size": len(case.images),
    }
    setup = loading.setup(
      f"configs/{head}.py:voc", str(checkpoint), settings, train=True
    )
    task: Any = setup.task
    params, self._case, self._mesh = task.init(), case, setup.mesh
    self._predictor = task.predictor(params)
    self.classes = task.texts(params).classes(names.Vocabulary(case.names), ())
    loss = objective.Objective(
      setup.config, task.model, self.classes, np.zeros(0)
    )
    self._inputs = dict(window=case.images, labels=case.labels)
    self.loss = float(
      jax.jit(lambda *x: loss(*x, None).total)(params, self._inputs)
    )
    optimizer = step_lib.make_optimizer(setup.config.optimizer, 100)
    trained = {k: v for k, v in params.items() if task.trains(k)}
    self._frozen = {k: v for k, v in params.items() if k not in trained}
    self._state = step_lib.initial_state(trained, optimizer, 0, setup.mesh)
    self._step = step_lib.make_step(loss, optimizer, self._state, setup.mesh)

  def predict(self) -> np.ndarray:
    return self._predictor.segment(self._case.path, self._case.names)

  def train(self) -> float:
    batch = jax.tree.map(lambda x: x[None], self._inputs)
    with jax.set_mesh(self._mesh):
      batch = sharding.put_batch(self._mesh, batch, (None, "batch"))
      self._state, values = self._step(self._state, self._frozen, batch)
    return float(values["loss"])


def _random_model(head: str, prompts: int) -> torch_segmenter.Segmenter:
  torch.manual_seed(0)
  config = torch_segmenter.clip_config(full_size=True)
  return torch_segmenter.Segmenter(config, head, _SIDE, prompts)


class _Theirs:
  def __init__(
    self, make: Any, dtype: str, device: str, text: np.ndarray, case: _Case
  ) -> None:
    self._device, self._model = device, make().to(device, getattr(torch, dtype))
    self._text, self._case = self._put(text).to(getattr(torch, dtype)), case
    trained = [p for p in self._model.parameters() if p.requires_grad]
    self._optimizer = torch.optim.AdamW(trained, 0.0, fused=True)

  def _put(self, array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, device=self._device)

  def _loss(self, train: bool) -> torch.Tensor:
    images, labels = map(self._put, (self._case.images, self._case.labels))
    return self._model.train(train).loss(images, self._text, labels)

  @torch.no_grad()
  def loss(self) -> float:
    return float(self._loss(train=False))

  @torch.no_grad()
  def predict(self) -> np.ndarray:
    images = self._put(image.read(self._case.path)[None])
    logits, _ = self._model.eval()(images, self._text)
    # Chances in bfloat16 would tie. One window needs none, and this is faster.
    return logits[0].max(0).indices.cpu().numpy()

  def train(self) -> float:
    self._optimizer.zero_grad()
    loss = self._loss(train=True)
    loss.backward()
    self._optimizer.step()
    return float(loss.detach())


def _compare(
  head: str, count: int, stack: contextlib.ExitStack, args: Any
) -> None:
  folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
  listed, prompts = _CLASSES[count]
  picture, mask = rendered.draw(np.random.default_rng(0))
  picture = image.resized(picture, (_SIDE, _SIDE))
  labels = image.nearest(mask.astype(np.int8), (_SIDE, _SIDE))
  batch = (np.stack([x] * args.batch_size) for x in (picture, labels))
  case = _Case(folder / "image.png", *batch, listed)
  case.path.write_bytes(image.png(picture))
  make = functools.partial(_random_model, head, prompts)
  ours = _Ours(make().save(folder), head, case)
  device = common.torch_device()
  inputs = device, np.asarray(ours.classes.mean), case
  peers = {
    dtype: stack.enter_context(common.Apart(_Theirs, make, dtype, *inputs)).call
    for dtype in args.peer_dtypes
  }
  if device == "cpu":
    beside = _Theirs(make, "bfloat16", *inputs)
    peers["huge_pages bfloat16"] = lambda method: getattr(beside, method)()
  for peer in peers.values():
    np.testing.assert_allclose(peer("loss"), ours.loss, rtol=0.05)

  def same_mask(result: np.ndarray, expected: np.ndarray) -> None:
    # Random weights leave classes so close that bfloat16 swaps many.
    np.testing.assert_array_less(0.5, np.mean(result == expected))

  if "float32" in peers and precision.resolve("auto") == "float32":
    agreed = np.mean(peers["float32"]("predict") == ours.predict())
    np.testing.assert_array_less(0.999, agreed)

  def finite(loss: float, _: float) -> None:
    assert np.isfinite(loss)  # Dropout makes each step's differ.

  for job, agree in (("predict", same_mask), ("train", finite)):
    if job in args.jobs:
      common.race(
        f"{head}_{job}_{count}",
        getattr(ours, job),
        {side: functools.partial(peer, job) for side, peer in peers.items()},
        args.rounds,
        agree,
      )


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--peer_dtypes", nargs="+", default=["bfloat16"])
  parser.add_argument("--heads", nargs="+", default=["zegclip", "clip_rc"])
  parser.add_argument("--classes", nargs="+", type=int, default=[*_CLASSES])
  parser.add_argument("--jobs", nargs="+", default=["predict", "train"])
  parser.add_argument("--batch_size", type=int, default=1)
  parser.add_argument("--rounds", type=int, default=3)
  args = parser.parse_args()
  memory.use_huge_pages("benchmarks.segmentation_speed")
  os.environ.pop(memory.TUNABLES, None)  # The plain peer has the defaults.
  for head, count in itertools.product(args.heads, args.classes):
    with contextlib.ExitStack() as stack:
      _compare(head, count, stack, args)


if __name__ == "__main__":
  main()
