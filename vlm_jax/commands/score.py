"""`score`: scores anyone's predictions on a benchmark."""

import argparse
from collections.abc import Iterator
import pathlib

from vlm_jax import errors
from vlm_jax import tasks


def run(args: argparse.Namespace) -> Iterator[dict]:
  modules = [tasks.module(name, "scoring") for name in tasks.names()]
  known = {name: module for module in modules for name in module.BENCHMARKS}
  if args.benchmark not in known:
    raise errors.UserError(
      f"There is no benchmark {args.benchmark!r}; choose {', '.join(known)}."
    )
  yield known[args.benchmark].score(
    args.benchmark,
    [*map(pathlib.Path, args.predictions)],
    [*map(pathlib.Path, args.references)],
  )
