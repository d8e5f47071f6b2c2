"""A control: a model that uses its query must fail once queries are shuffled.

python -m benchmarks.shuffled_queries DATA OUT [--model MODEL]

Copies a `moments` dataset to OUT with the queries of each split shuffled among
its examples. Then it scores MODEL there or, with no model, trains one there.
"""

import argparse
import pathlib

import numpy as np

from benchmarks import common


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("data", type=pathlib.Path)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--model")
  args = parser.parse_args()
  rng = np.random.default_rng(0)
  for name in ("train.jsonl", "val.jsonl"):
    rows = common.read_lines(args.data / name)
    queries = rng.permutation([row["query"] for row in rows]).tolist()
    shuffled = [r | {"query": q} for r, q in zip(rows, queries, strict=True)]
    common.write_lines(args.out / name, shuffled)
  [scores] = common.command(
    *(["eval", f"--model={args.model}"] if args.model else ["train"]),
    "--config=configs/distime.py",
    "--config.data.name=moments",
    f"--config.data.root={args.out}",
    f"--config.data.videos={args.data.absolute() / 'videos'}",
    f"--workdir={args.out / ('eval' if args.model else 'train')}",
  )
  common.report(**{k: scores[k] for k in ("miou", "miou_se", "constant_miou")})


if __name__ == "__main__":
  main()
