"""Compares the confidence of queries that a video shows and that it does not.

python -m benchmarks.absent_queries MODEL DATA

Asks every sentence of a `moments` dataset's `val.jsonl` about every video, and
also some sentences on other subjects.
"""

import argparse
import pathlib

import numpy as np

from benchmarks import common
import vlm_jax

_UNRELATED = (
  "a dog catches a frisbee",
  "a person slices an onion",
  "a red car stops at a light",
  "someone plays the piano",
  "waves break on a beach",
  "a man opens the fridge",
)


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
  confidences: dict[str, list] = {"present": [], "absent": [], "unrelated": []}
  for r in vlm_jax.load(args.model).predict(videos, [*queries, *_UNRELATED]):
    kind = "present" if (r["input"], r["query"]) in shown else "absent"
    kind = "unrelated" if r["query"] in _UNRELATED else kind
    confidences[kind].append(r["spans"][0][2])
  for kind, values in confidences.items():
    common.report(
      kind=kind,
      queries=len(values),
      median=float(np.median(values)),
      share_over_half=float(np.mean(np.greater(values, 0.5))),
    )


if __name__ == "__main__":
  main()
