"""`index`: encodes a knowledge base for KAT."""

import argparse
from collections.abc import Iterator
import pathlib

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax.tasks.kat import entries as entries_lib
from vlm_jax.tasks.kat import index
from vlm_jax.tasks.kat import task as task_lib


def run(args: argparse.Namespace) -> Iterator[dict]:
  task = loading.setup(args.config, None, args.overrides).task
  if not isinstance(task, task_lib.Kat):
    raise errors.UserError(
      "`index` takes a KAT config, such as configs/kat.py."
    )
  folder, own = buckets.path(args.output), task.config.knowledge
  index.check_output(folder)
  inputs = [pathlib.Path(name).expanduser() for name in args.input]
  entries = entries_lib.read(inputs, own.roots, own.instances)
  index.encode(folder, entries, task.embedder, together=True)
  yield dict(
    output=str(folder), entries=len(entries), encoder=task.embedder.source
  )
