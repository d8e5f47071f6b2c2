"""`prepare`: packs a config's dataset as TFDS ArrayRecord."""

import argparse
from collections.abc import Iterator
import os
import pathlib

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import loading
from vlm_jax.data import packed
from vlm_jax.data import packing


def run(args: argparse.Namespace) -> Iterator[dict]:
  setup = loading.setup(args.config, None, args.overrides, with_weights=False)
  data, output = setup.config.data, buckets.path(args.output)
  root = pathlib.Path(os.path.abspath(os.path.expanduser(data.root)))
  if not (data.root and root.is_dir()) or (root / packed.MANIFEST).exists():
    raise errors.UserError(
      "`prepare` packs a local folder of your own data: give "
      "--config.data.name and --config.data.root. Built-in and prepared data "
      "are ArrayRecord already."
    )
  files.check_empty(output)
  if pathlib.Path(buckets.absolute(output)).is_relative_to(root):
    raise errors.UserError(f"Choose an --output outside {root}.")
  paths = packing.contents(root, lambda: setup.task.read(train=True))
  with files.replacing_folder(output) as partial:
    counts = packing.write(partial, root, paths)
  yield dict(output=str(output), **counts)
