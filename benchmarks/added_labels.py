"""Tests whether `annotate`'s output helps a small labelled set.

python -m benchmarks.added_labels DATA OUT [--labelled 8] [--added 48]

Trains on the first videos of a `moments` dataset, and then again with the next
ones added, whose sentences are given and whose spans are model-labelled.
"""

import argparse
import pathlib

from benchmarks import common


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("data", type=pathlib.Path)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--labelled", type=int, default=8)
  parser.add_argument("--added", type=int, default=48)
  args = parser.parse_args()
  out = args.out.absolute()
  rows = common.read_lines(args.data / "train.jsonl")
  videos = list(dict.fromkeys(row["vid"] for row in rows))
  labelled, added = (
    videos[: args.labelled],
    videos[args.labelled :][: args.added],
  )
  common.write_lines(
    out / "small.jsonl", [r for r in rows if r["vid"] in labelled]
  )
  sentences = [
    dict(vid=r["vid"], query=r["query"]) for r in rows if r["vid"] in added
  ]
  common.write_lines(out / "sentences.jsonl", sentences)
  common.command(
    "annotate",
    f"--input={args.data / 'videos'}",
    f"--sentences={out / 'sentences.jsonl'}",
    f"--output={out / 'added.jsonl'}",
  )
  for name, mixture in (
    ("alone", []),
    ("with_added", [{"root": str(out / "added.jsonl")}]),
  ):
    [scores] = common.command(
      "--config=configs/distime.py",
      "--config.data.name=moments",
      f"--config.data.root={args.data}",
      f"--config.data.train_file={out / 'small.jsonl'}",
      f"--config.data.mixture={mixture}",
      "--config.eval_before=False",
      f"--workdir={out / name}",
    )
    common.report(name=name, miou=scores["miou"], miou_se=scores["miou_se"])


if __name__ == "__main__":
  main()
