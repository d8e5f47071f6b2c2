"""`search`: samples and ranks the fusion strategies of a DropPath template."""

import argparse
from collections.abc import Iterator
import pathlib
import shlex
import sys

from vlm_jax import buckets
from vlm_jax import configuration
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax.reporting import progress
from vlm_jax.tasks.droppath import search
from vlm_jax.tasks.droppath import task as task_lib
from vlm_jax.training import workdir


def run(args: argparse.Namespace) -> Iterator[dict]:
  name = configuration.name(args.config)
  model = args.model or f"runs/{name}/model"
  if not (args.model or pathlib.Path(model).is_dir()):
    raise errors.UserError(
      f"There is no {model}. Train first, or give --model."
    )
  setup = loading.setup(args.config, model, args.overrides)
  config, task = setup.config, setup.task
  if not isinstance(task, task_lib.DropPath) or config.model.strategy:
    raise errors.UserError(
      f"{model} is not a DropPath template, trained with no model.strategy."
    )
  data = task.read(train=False, search=True)
  params = task.init()
  identity = workdir.describe(
    "search", config, model, data=data, weights=workdir.digest(params)
  )
  folder = buckets.path(args.workdir or f"runs/{name}_search")
  with workdir.claim(folder, identity):
    rows, evaluation = search.run(task, params, folder)
  yield from rows
  command = [sys.executable, "-m", "vlm_jax.main", f"--config={args.config}"]
  command += [f"--config.{k}={v}" for k, v in args.overrides.items()]
  command += [f"--model={folder / 'model'}", f"--workdir={folder}_tuned"]
  progress.say(
    f"{evaluation.summary}\nThe report is {folder / 'report.html'}. To "
    f"fine-tune it:\n  {shlex.join(command)}"
  )
