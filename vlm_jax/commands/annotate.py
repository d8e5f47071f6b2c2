"""`annotate`: labels raw videos with events and their spans."""

import argparse
from collections.abc import Iterator
import pathlib

from vlm_jax import cache
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax.backbones import endpoint
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime.annotation import captioners
from vlm_jax.tasks.distime.annotation import labeller
from vlm_jax.tasks.distime.annotation import pipeline
from vlm_jax.training import workdir


def run(args: argparse.Namespace) -> Iterator[dict]:
  sentences = pathlib.Path(args.sentences) if args.sentences else None
  jobs = pipeline.find_jobs([*map(pathlib.Path, args.input)], sentences)
  cache.keep_compiled_programs()
  if args.endpoint and not args.captioner:
    raise errors.UserError("Name the endpoint's model with --captioner.")
  name = args.captioner or settings.get_config().model.backbone
  captioner: captioners.Captioner = captioners.Local(name)
  if args.endpoint:
    captioner = captioners.remote(endpoint.Endpoint(args.endpoint, name))
  grounders, digest = {}, None
  if args.model:
    task = loading.setup(None, args.model, {}).task
    params = task.init()
    grounders["distime"] = labeller.of_predictor(task.predictor(params))
    digest = workdir.digest(params)
  else:
    progress.say("With no --model, only the training-free grounders propose.")
  scorer = args.scorer or settings.SIGLIP
  yield from pipeline.run(
    jobs,
    pathlib.Path(args.output),
    labeller.Labeller(captioner, grounders, scorer),
    (name, scorer, digest),
  )
