"""`train`: trains, evaluates, exports and reports."""

import argparse
from collections.abc import Iterator
import pathlib
import shlex
import sys

from vlm_jax import configuration
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax.reporting import progress
from vlm_jax.training import trainer
from vlm_jax.training import workdir


def run(args: argparse.Namespace) -> Iterator[dict]:
  setup = loading.setup(args.config, args.model, args.overrides, train=True)
  config, task = setup.config, setup.task
  folder = pathlib.Path(
    args.workdir or f"runs/{configuration.name(args.config)}"
  ).expanduser()
  workdir.check(folder, workdir.describe("train", config, args.model))
  data = task.read(train=True)
  params = task.init()
  frozen = {path: x for path, x in params.items() if not task.trains(path)}
  if len(frozen) == len(params):
    raise errors.UserError("This model has nothing to train; use `eval`.")
  identity = workdir.describe(
    "train", config, args.model, data=data, weights=workdir.digest(frozen)
  )
  with workdir.claim(folder, identity):
    evaluation = trainer.train(config, task, params, setup.mesh, folder)
  yield evaluation.metrics
  command = [sys.executable, "-m", "vlm_jax.main", "predict"]
  command += [f"--model={folder / 'model'}", *evaluation.sample_flags]
  progress.say(
    f"{evaluation.summary}\nThe report is {folder / 'report.html'}. Try next:"
    f"\n  {shlex.join(command)}"
  )
