"""`train`: trains, evaluates, exports and reports."""

import argparse
from collections.abc import Iterator
import shlex
import sys

import jax

from vlm_jax import buckets
from vlm_jax import configuration
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax import processes
from vlm_jax.reporting import progress
from vlm_jax.training import checkpoints
from vlm_jax.training import dry_run
from vlm_jax.training import trainer
from vlm_jax.training import workdir

_MAX_SIMULATED = 1024


def _dry_run(args: argparse.Namespace) -> dict:
  if not 0 <= args.dry_run <= _MAX_SIMULATED:
    raise errors.UserError(f"--dry_run takes up to {_MAX_SIMULATED} devices.")
  if args.dry_run:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", args.dry_run)
  setup = loading.setup(
    args.config, args.model, args.overrides, train=True, with_weights=False
  )
  if args.dry_run and setup.config.dtype == "auto":
    setup.config.dtype = "bfloat16"  # As on the accelerators that they mimic.
  setup.task.read(train=True)
  return dry_run.costs(setup.config, setup.task, setup.mesh)


def run(args: argparse.Namespace) -> Iterator[dict]:
  if args.dry_run is not None:
    yield _dry_run(args)
    return
  setup = loading.setup(args.config, args.model, args.overrides, train=True)
  config, task = setup.config, setup.task
  folder = buckets.path(
    args.workdir or f"runs/{configuration.name(args.config)}"
  )
  workdir.check(folder, workdir.describe("train", config, args.model))
  data = task.read(train=True)
  params = task.init()
  frozen, _ = trainer.split(task, params)
  identity = workdir.describe(
    "train", config, args.model, data=data, weights=workdir.digest(frozen)
  )
  checkpoints.silence_failures()
  with workdir.claim(folder, identity):
    evaluation = trainer.train(config, task, params, setup.mesh, folder)
  yield evaluation.metrics
  command = [sys.executable, "-m", "vlm_jax.main", "predict"]
  command += [f"--model={folder / 'model'}", *evaluation.sample_flags]
  if processes.leads():
    progress.say(
      f"{evaluation.summary}\nThe report is {folder / 'report.html'}. Try next:"
      f"\n  {shlex.join(command)}"
    )
