"""`merge`: writes a model's backbone, adapters merged, for `transformers`."""

import argparse
from collections.abc import Iterator
import pathlib

from vlm_jax import errors
from vlm_jax import files
from vlm_jax import loading


def run(args: argparse.Namespace) -> Iterator[dict]:
  folder = pathlib.Path(args.output).absolute()
  if folder.is_file() or any(folder.glob("*")):
    raise errors.UserError(f"{folder} is not empty. Choose another --output.")
  # Float32, because bfloat16 would round much of a small update away.
  task = loading.setup(None, args.model, {"dtype": "float32"}).task
  if not hasattr(task, "save_merged"):
    raise errors.UserError(f"{args.model} has no backbone to merge.")
  with files.replacing_folder(folder) as partial:
    task.save_merged(partial, task.init())
  yield {"output": str(folder)}
