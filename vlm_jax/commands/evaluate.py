"""`eval`: scores a model on the config's evaluation split."""

import argparse
from collections.abc import Iterator
import hashlib

from vlm_jax import buckets
from vlm_jax import configuration
from vlm_jax import loading
from vlm_jax.reporting import progress
from vlm_jax.training import workdir


def run(args: argparse.Namespace) -> Iterator[dict]:
  setup = loading.setup(args.config, args.model, args.overrides)
  config, task = setup.config, setup.task
  data = task.read(train=False)
  params = task.init()
  identity = workdir.describe(
    "eval", config, args.model, data=data, weights=workdir.digest(params)
  )
  tag = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
  folder = buckets.path(
    args.workdir or f"runs/{configuration.name(args.config)}_eval_{tag}"
  )
  with workdir.claim(folder, identity):
    evaluation = task.evaluate(params)
    workdir.write_results(folder, config, evaluation)
  yield evaluation.metrics
  progress.say(f"{evaluation.summary}\nThe report is {folder / 'report.html'}.")
