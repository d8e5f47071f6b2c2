"""Searches an index of the paper's size, and reports time and peak memory.

python -m benchmarks.kat_search OUT

The vectors are random. A first process writes them, and a second searches.
"""

import argparse
import multiprocessing
import pathlib
import resource

import numpy as np

from benchmarks import common
from vlm_jax.tasks.kat import entries
from vlm_jax.tasks.kat import index

_ENTRIES, _WIDTH, _CROPS = 423_520, 768, 12


def _write(folder: pathlib.Path) -> None:
  rng = np.random.default_rng(0)
  known = [
    entries.Entry(f"Q{i}", f"entity {i}", f"kind of thing number {i}")
    for i in range(_ENTRIES)
  ]
  vectors = (rng.standard_normal(_WIDTH, np.float32) for _ in known)
  index.write(folder, known, vectors, encoder="random", fingerprint="")


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  folder = parser.parse_args().out
  index.check_output(folder)
  writer = multiprocessing.get_context("spawn").Process(
    target=_write, args=[folder]
  )
  writer.start()
  writer.join()
  opened = index.Index(folder)
  crops = np.random.default_rng(1).standard_normal((_CROPS, _WIDTH), np.float32)
  first, again = (
    common.timed(opened.retrieve, crops, 20, 40)[0] for _ in range(2)
  )
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
  common.report(
    entries=len(opened.entries), first_s=first, again_s=again, peak_gib=peak
  )


if __name__ == "__main__":
  main()
