"""Times grounding and a training step beside PyTorch, for four queries a video.

python -m benchmarks.speed [--random_weights] [--rounds 3]

Both sides hold the same weights and see the same frames and tokens, and must
agree in every round. They take turns; a figure is the median round.
The model is the default config's or, with `--random_weights`, DisTime-1B.
"""

import argparse
from collections.abc import Callable
import functools
import pathlib
import tempfile
from typing import Any

import jax
import numpy as np
import torch
import transformers

from benchmarks import common
from benchmarks import full_size
from benchmarks import torch_peer
from vlm_jax import loading
from vlm_jax import memory
from vlm_jax import sharding
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime.datasets import scenes
from vlm_jax.training import step as step_lib

_QUERIES = (
  "a person opens the door and walks into the room",
  "someone pours water into a glass",
  "the man sits down on a chair by the window",
  "a woman starts to laugh",
)
_SPANS = ((0.1, 0.4), (0.3, 0.55), (0.5, 0.9), (0.05, 0.7))
_SETTINGS = {
  "model.evidence": False,
  "data.cache_features": False,
  "batch_size": 1,
}
_PAPER = {
  "model.lora.dropout": 0,
  "loss.summed_dfl": False,
  "microbatches": 1,
  "remat": False,
}
_AGREE = functools.partial(np.testing.assert_allclose, rtol=0.03, atol=0.02)
ROWS = ("ground_4", "train_step", "train_step_cached")


class _Ours:
  """Each row returns what the two sides must agree on."""

  def __init__(self, path: pathlib.Path, random_weights: bool) -> None:
    config, settings = "configs/distime.py", _SETTINGS
    if random_weights:
      full_size.describe_internvl(path.parent, "1b", _QUERIES)
      full_size.add_weights(
        path.parent, transformers.AutoModelForImageTextToText
      )
      config += ":charades_sta"
      settings = settings | _PAPER | {"model.backbone": str(path.parent)}
    setup = loading.setup(config, None, settings, train=True)
    task: Any = setup.task
    rng = np.random.default_rng(0)
    # Adapters start at zero, where a peer that dropped them would still agree.
    self.params = {
      name: x + 0.01 * rng.standard_normal(x.shape, np.float32)
      if "lora_b" in name
      else x
      for name, x in task.init().items()
    }
    self.task, self._mesh, self.path = task, setup.mesh, path
    self._predictor = task.predictor(self.params)
    view = records.View.whole(records.Video.open(path))
    self.duration = view.end
    self.times = sampling.frame_times(view, setup.config.model.num_frames)
    self.dialogues = [
      task.prompter.moment(query, span, [span])
      for query, span in zip(_QUERIES, _SPANS, strict=True)
    ]
    # With a rate of 0 every round does the same work on the same weights.
    setup.config.optimizer.learning_rate = 0.0
    optimizer = step_lib.make_optimizer(setup.config.optimizer, 100)
    trained = {k: v for k, v in self.params.items() if task.trains(k)}
    self._frozen = {k: v for k, v in self.params.items() if k not in trained}
    self._state = step_lib.initial_state(trained, optimizer, 0, setup.mesh)
    self._step = step_lib.make_step(
      task.loss, optimizer, self._state, setup.mesh
    )
    self._visual = self._encode()

  def _encode(self) -> np.ndarray:
    return next(self.task.features(self.params)(self.path, [self.times]))

  def ground_4(self) -> Any:
    results = self._predictor.predict(self.path, _QUERIES)
    return (
      np.array([result["spans"][0][:2] for result in results]) / self.duration
    )

  def train_step(self) -> Any:
    self._visual = self._encode()
    return self.train_step_cached()

  def train_step_cached(self) -> Any:
    packer = self.task.packer
    size = packer.measure(self.dialogues, train=True)
    row = packer.example(
      self.dialogues, self._visual, self.times / self.duration, size
    )
    batch = jax.tree.map(lambda x: x[None, None], row)
    with jax.set_mesh(self._mesh):
      batch = sharding.put_batch(self._mesh, batch, (None, "batch"))
      self._state, values = self._step(self._state, self._frozen, batch)
    return float(values["loss"])


class _Theirs:
  """Decodes and encodes the video again for each query, unless cached."""

  def __init__(self, ours: _Ours, dtype: str) -> None:
    self._ours = ours
    self._peer = torch_peer.Peer(ours.task, ours.params, getattr(torch, dtype))
    self._peer.to(common.torch_device())
    self._trained = [p for p in self._peer.parameters() if p.requires_grad]
    self._optimizer = torch.optim.AdamW(self._trained, 0.0, fused=True)
    self._visual = self._encode()
    self.train_step_cached()  # With the line above, its warm-up.

  def _encode(self) -> torch.Tensor:
    ours = self._ours
    size = ours.task.frame_shape[0]
    return self._peer.features(
      video_lib.read_frames(ours.path, ours.times, size)
    )

  def ground_4(self) -> Any:
    asking = self._ours.task.prompter.asking
    return [
      self._peer.ground(self._encode(), asking(query)) for query in _QUERIES
    ]

  def _train(self, visual: Callable[[], torch.Tensor]) -> float:
    self._optimizer.zero_grad()
    total = 0.0
    for dialogue in self._ours.dialogues:
      loss = self._peer.loss(visual(), dialogue) / len(_QUERIES)
      loss.backward()
      total += loss.detach()
    torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
    self._optimizer.step()
    return float(total)

  def train_step(self) -> Any:
    return self._train(self._encode)

  def train_step_cached(self) -> Any:
    return self._train(lambda: self._visual)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--peer_dtypes", nargs="+", default=["bfloat16"])
  parser.add_argument("--random_weights", action="store_true")
  parser.add_argument("--rows", nargs="+", default=ROWS, choices=ROWS)
  parser.add_argument("--rounds", type=int, default=3)
  args = parser.parse_args()
  memory.use_huge_pages("benchmarks.speed")
  with tempfile.TemporaryDirectory() as folder:
    path, rng = pathlib.Path(folder, "video.mp4"), np.random.default_rng(0)
    video_lib.write(path, scenes.render(*scenes.script(rng), rng), scenes.FPS)
    ours = _Ours(path, args.random_weights)
    peers = {dtype: _Theirs(ours, dtype) for dtype in args.peer_dtypes}
    for name in args.rows:
      others = {dtype: getattr(peer, name) for dtype, peer in peers.items()}
      common.race(name, getattr(ours, name), others, args.rounds, _AGREE)


if __name__ == "__main__":
  main()
