"""`predict`: runs a model on the user's own files."""

import argparse
from collections.abc import Iterator
import pathlib

from vlm_jax import errors
from vlm_jax import loading


def run(args: argparse.Namespace) -> Iterator[dict]:
  for name in args.input:
    if not pathlib.Path(name).exists():
      raise errors.UserError(f"There is no file at {name}.")
  task = loading.setup(args.config, args.model, args.overrides).task
  predictor = task.predictor(task.init())
  given = dict(mode=args.mode, options=args.option, spans=args.span)
  options = {name: value for name, value in given.items() if value}
  yield from predictor.predict(
    args.input, args.query, output=args.output, **options
  )
