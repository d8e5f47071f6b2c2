"""Prints the share of its time that each finished run waited for input.

python -m benchmarks.input_wait WORKDIR...

Each of a run's logged points counts by its duration.
"""

import argparse
import json
import pathlib

import numpy as np

from benchmarks import common


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("workdirs", nargs="+", type=pathlib.Path)
  for folder in parser.parse_args().workdirs:
    step = common.latest_checkpoint(folder)
    notes = folder / f"checkpoints/{step}/notes/metadata"
    points = json.loads(notes.read_text())["history"]
    steps, rates, waits = (
      np.array([point[key] for point in points])
      for key in ("step", "examples_per_second", "input_wait")
    )
    share = np.average(waits, weights=np.diff(steps, prepend=0) / rates)
    common.report(workdir=str(folder), steps=step, input_wait=float(share))


if __name__ == "__main__":
  main()
