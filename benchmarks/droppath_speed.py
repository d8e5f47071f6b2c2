"""Times the search and a training step beside PyTorch.

python -m benchmarks.droppath_speed TEMPLATE [--videos 8] [KEY=VALUE ...]

A TEMPLATE of "random" is the paper's DenseNet-121 with random weights.
The settings name the template's data. Ours scores all strategies in one sweep.
The peer decodes the clips and runs the template once per strategy, so its time
is measured on a few of them and scaled.
"""

import argparse
import functools
import itertools

import jax
import numpy as np
import torch

from benchmarks import common
from benchmarks import torch_droppath
from vlm_jax import loading
from vlm_jax import memory
from vlm_jax import sharding
from vlm_jax.data import pipeline
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import ranking
from vlm_jax.training import step as step_lib

# The paper's template, less what the peer does not have.
_PAPER = {
  "model.backbone": "densenet121",
  "model.gate_head": False,
  "data.name": "rendered_motion",
  "loss.dropout": 0,
  "loss.weight_decay": 0,
  "optimizer.name": "adamw",
  "optimizer.learning_rate": 0,
  "optimizer.clip_norm": 1,
  "batch_size": 4,
}


def _precision(dtype: str) -> torch.autocast:
  return torch.autocast(
    common.torch_device(), torch.bfloat16, enabled=dtype == "bfloat16"
  )


def _search(task, params, args: argparse.Namespace) -> None:
  videos = dict(itertools.islice(task.ranking.items(), args.videos))
  labels = torch_droppath.put([task.class_id(video) for video in videos])
  chosen = ranking.propose(task, params)
  few = chosen[-args.peer_strategies :]
  masks = posterior.Posterior(task.architecture, params).masks(few)
  peer = torch_droppath.Template(task.network.config, params, task.trains)

  def ours() -> np.ndarray:
    return ranking.score(task, params, chosen, videos)[1][-len(few) :]

  def one(dtype: str, index: int) -> float:
    read = functools.partial(task.cutter.evenly, count=1)
    clips = np.concatenate([*pipeline.ahead(read, videos.values())])
    with torch.inference_mode(), _precision(dtype):
      logits = peer(clips, {path: x[index] for path, x in masks.items()})
    return float(torch.nn.functional.cross_entropy(logits, labels))

  def theirs(dtype: str) -> list[float]:
    return [one(dtype, index) for index in range(len(few))]

  for dtype in args.peer_dtypes:
    one(dtype, 0)
  common.report(strategies=len(chosen), videos=len(videos))
  common.race(
    "droppath_search",
    ours,
    {dtype: functools.partial(theirs, dtype) for dtype in args.peer_dtypes},
    args.rounds,
    functools.partial(np.testing.assert_allclose, rtol=0.1, atol=0.03),
    peer_share=len(few) / len(chosen),
  )


def _step(task, params, mesh, args: argparse.Namespace) -> None:
  """Both sides train on one decoded batch, each with its own gate noise."""
  config, examples = task.config, task.examples(params)
  batch = pipeline.stack(
    examples.dataset[i]["inputs"] for i in range(config.batch_size)
  )
  batch["gated"][:] = True
  optimizer = step_lib.make_optimizer(config.optimizer, 10**9)
  trained = {path: x for path, x in params.items() if task.trains(path)}
  frozen = {path: x for path, x in params.items() if path not in trained}
  state = step_lib.initial_state(trained, optimizer, 0, mesh)
  step = step_lib.make_step(task.loss, optimizer, state, mesh)

  def ours() -> float:
    nonlocal state
    inputs = sharding.put_batch(mesh, pipeline.stack([batch]), (None, "batch"))
    with jax.set_mesh(mesh):
      state, values = step(state, frozen, inputs)
    return float(values["loss/penalty"])

  def peer(dtype: str):
    model = torch_droppath.Template(task.network.config, params, task.trains)
    own = [x for x in model.tensors.values() if x.requires_grad]
    adam = torch.optim.AdamW(own, 1e-12)

    def run() -> float:
      adam.zero_grad()
      with _precision(dtype):
        logits = model(batch["clip"])
      penalty = model.penalty(config.loss.weight_reg, examples.per_epoch)
      labels = torch_droppath.put(batch["label"]).long()
      (torch.nn.functional.cross_entropy(logits, labels) + penalty).backward()
      torch.nn.utils.clip_grad_norm_(own, 1.0)
      adam.step()
      return float(penalty.detach())

    run()
    return run

  agree = functools.partial(np.testing.assert_allclose, rtol=1e-3)
  peers = {dtype: peer(dtype) for dtype in args.peer_dtypes}
  common.race("droppath_train", ours, peers, args.rounds, agree)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("template")
  parser.add_argument("settings", nargs="*")
  parser.add_argument("--videos", type=int, default=8)
  parser.add_argument("--peer_strategies", type=int, default=3)
  parser.add_argument("--peer_dtypes", nargs="+", default=["bfloat16"])
  parser.add_argument("--rounds", type=int, default=2)
  args = parser.parse_args()
  memory.use_huge_pages("benchmarks.droppath_speed")
  overrides = dict(setting.split("=", 1) for setting in args.settings)
  config, model = "configs/droppath.py", args.template
  if model == "random":
    config, model, overrides = f"{config}:ssv1", None, _PAPER | overrides
  setup = loading.setup(config, model, overrides, train=True)
  setup.task.read(train=True)
  params = setup.task.init()
  _search(setup.task, params, args)
  _step(setup.task, params, setup.mesh, args)


if __name__ == "__main__":
  main()
