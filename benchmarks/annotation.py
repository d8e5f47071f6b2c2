"""Scores `annotate`'s grounders and its pick, given the true sentences.

python -m benchmarks.annotation REFERENCES OUT [--model MODEL]

REFERENCES is a `moments` file with a `videos` folder beside it.
"""

import argparse
import pathlib

from benchmarks import common
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import moments


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("references", type=pathlib.Path)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--model")
  args = parser.parse_args()
  truth = {(m.video, m.query): m.spans for m in moments.read(args.references)}
  sentences, labels = args.out / "sentences.jsonl", args.out / "labels.jsonl"
  common.write_lines(sentences, [dict(video=v, query=q) for v, q in truth])
  common.command(
    "annotate",
    f"--input={args.references.parent / 'videos'}",
    f"--sentences={sentences}",
    f"--output={labels}",
    *([f"--model={args.model}"] if args.model else []),
  )
  rows = common.read_lines(labels)
  paths = [args.out / row["video"] for row in rows]
  references = [
    truth[p.stem, row["query"]] for p, row in zip(paths, rows, strict=True)
  ]
  offered = [row["proposals"] | {"pick": row["tgt"]} for row in rows]
  for name in offered[0]:
    scores = metrics.retrieval(
      [[each[name]] for each in offered], references, paths
    )
    common.report(
      grounder=name, **{k: scores[k] for k in ("miou", "miou_se", "queries")}
    )
  durations = {path: records.Video.open(path).duration for path in set(paths)}
  constant = metrics.best_constant_miou(
    references, [durations[p] for p in paths]
  )
  common.report(grounder="best constant span", miou=constant)


if __name__ == "__main__":
  main()
