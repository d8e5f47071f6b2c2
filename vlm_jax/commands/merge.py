"""`merge`: writes a model's backbone, adapters merged, for `transformers`."""

import argparse
from collections.abc import Iterator

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import loading


def run(args: argparse.Namespace) -> Iterator[dict]:
  folder = buckets.absolute(buckets.path(args.output))
  files.check_empty(folder)
  # Float32, because bfloat16 would round much of a small update away.
  task = loading.setup(None, args.model, {"dtype": "float32"}).task
  if not hasattr(task, "save_merged"):
    raise errors.UserError(f"{args.model} has no backbone to merge.")
  with files.replacing_folder(folder) as partial:
    task.save_merged(partial, task.init())
  yield {"output": str(folder)}
