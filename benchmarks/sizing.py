"""Compiles DisTime's training step at the paper's sizes, on simulated devices.

python -m benchmarks.sizing [--rows 8b:1,8,1 8b:8,8,1]

A row is a size and a mesh of data, fsdp and tensor. Nothing is downloaded: the
backbone is a config, and a tokenizer of whole words.
"""

import argparse
import os
import pathlib
import tempfile

from benchmarks import common
from benchmarks import full_size

_BATCH = 128


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--rows", nargs="+", default=["8b:1,8,1", "8b:1,64,1"])
  args, flags = parser.parse_known_args()
  # Unoptimised machine code compiles sooner, and needs the same memory.
  os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
  for row in args.rows:
    size, mesh = row.split(":")
    data, fsdp, tensor = map(int, mesh.split(","))
    with tempfile.TemporaryDirectory() as folder:
      full_size.describe_internvl(pathlib.Path(folder), size)
      seconds, [costs] = common.timed(
        common.command,
        "--config=configs/distime.py:charades_sta",
        f"--dry_run={data * fsdp * tensor}",
        "--config.data.name=rendered_moments_tiny",
        f"--config.model.backbone={folder}",
        f"--config.mesh.fsdp={fsdp}",
        f"--config.mesh.tensor={tensor}",
        f"--config.microbatches={_BATCH // (data * fsdp)}",
        *flags,
      )
    common.report(size=size, seconds=seconds, **costs)


if __name__ == "__main__":
  main()
