"""Tests whether a strategy's sampled accuracy predicts it when trained alone.

python -m benchmarks.droppath_ranks TEMPLATE OUT [--strategies 12] [FLAGS]

The strategies have from no temporal branch to all of them, at random layers.
Each is scored in the template, then trained from the 2D weights; both scores
are on the evaluation split, with one clip a video. Other flags are settings
of the trainings, such as `--config.num_steps=40`.
"""

import argparse
import pathlib

import numpy as np
from scipy import stats

from benchmarks import common
from vlm_jax import loading
from vlm_jax.tasks.droppath import datasets
from vlm_jax.tasks.droppath import ranking
from vlm_jax.tasks.droppath import strategies

_CONFIG = "configs/droppath.py"


def _varied(blocks: int, count: int) -> list[str]:
  rng, found = np.random.default_rng(0), {}
  while len(found) < count:
    # Squared, since a few temporal branches already tell directions apart.
    temporal = round(
      blocks * (len(found) / (count - 1)) ** 2 + 0.49 * bool(found)
    )
    words = np.full(blocks, "S", object)
    places = rng.choice(blocks, min(temporal, blocks), replace=False)
    words[places] = rng.choice(["ST", "S+ST"], len(places))
    found[",".join(words)] = None
  return list(found)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("template")
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--strategies", type=int, default=12)
  args, flags = parser.parse_known_args()
  task = loading.setup(_CONFIG, args.template, {}).task
  videos = datasets.load(task.config.data).val
  written = _varied(len(task.architecture.blocks), args.strategies)
  rows = ranking.rank(
    task,
    task.init(),
    [strategies.parse(text, task.architecture) for text in written],
    datasets.probe(videos, task.config.model.fps),
  )
  pairs = []
  for index, row in enumerate(rows):
    [scores] = common.command(
      f"--config={_CONFIG}",
      f"--config.model.strategy={row['strategy']}",
      "--config.predict.num_clips=1",
      f"--workdir={args.out / str(index)}",
      *flags,
    )
    pairs.append((row["top1"], scores["top1"]))
    common.report(
      strategy=row["strategy"], sampled=row["top1"], alone=scores["top1"]
    )
  for name, test in (
    ("spearman", stats.spearmanr),
    ("kendall", stats.kendalltau),
  ):
    result = test(*np.transpose(pairs))
    common.report(
      name=name, value=float(result.statistic), p=float(result.pvalue)
    )


if __name__ == "__main__":
  main()
