"""Compares the confidence of queries that a video shows and that it does not.

python -m benchmarks.absent_queries MODEL DATA

Asks every sentence of a `moments` dataset's `val.jsonl` about every video.
"""

import argparse
import pathlib

import numpy as np

from benchmarks import common
import vlm_jax


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("model")
  parser.add_argument("data", type=pathlib.Path)
  args = parser.parse_args()
  rows = common.read_lines(args.data / "val.jsonl")
  shown = {
    (str(args.data / f"videos/{r['vid']}.mp4"), r["query"]) for r in rows
  }
  videos, queries = (sorted(set(part)) for part in zip(*shown, strict=True))
  results = vlm_jax.load(args.model).predict(videos, queries)
  for present in (True, False):
    values = [
      r["spans"][0][2]
      for r in results
      if ((r["input"], r["query"]) in shown) == present
    ]
    common.report(
      present=present,
      queries=len(values),
      median=float(np.median(values)),
      share_over_half=float(np.mean(np.greater(values, 0.5))),
    )


if __name__ == "__main__":
  main()
