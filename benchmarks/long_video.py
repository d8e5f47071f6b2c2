"""Looks for 4-second events in 30-minute videos.

python -m benchmarks.long_video MODEL OUT

Each video shows five objects once each, for 4 seconds, among two that come and
go throughout. An eighth object never appears. MODEL is one that learned the
built-in videos, which last at most 16 seconds.
"""

import argparse
import pathlib
import resource
import time

import numpy as np

from benchmarks import common
import vlm_jax
from vlm_jax.data import shapes
from vlm_jax.data import video
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime.datasets import scenes

_FRAMES = 30 * 60 * scenes.FPS
_EVENT = 4 * scenes.FPS
_SLOT = 20 * scenes.FPS


def _write(
  path: pathlib.Path, seed: int
) -> tuple[list[scenes.Appearance], str]:
  """Returns the rare appearances, and the object that is absent."""
  rng = np.random.default_rng(seed)
  absent, *names = rng.permutation(list(shapes.OBJECTS)).tolist()
  slots = _FRAMES // _SLOT
  rare = dict(
    zip(rng.choice(slots, 5, replace=False).tolist(), names[2:], strict=True)
  )
  targets = []

  def frames():
    for slot in range(slots):
      shown = []
      for name in names[:2]:
        first = int(rng.integers(_SLOT))
        shown.append(
          scenes.Appearance(name, first, first + int(rng.integers(80)))
        )
      if slot in rare:
        first = int(rng.integers(_SLOT - _EVENT))
        shown.append(scenes.Appearance(rare[slot], first, first + _EVENT))
        first += slot * _SLOT
        targets.append(scenes.Appearance(rare[slot], first, first + _EVENT))
      yield from scenes.render(_SLOT, shown, rng)

  video.write(path, frames(), scenes.FPS)
  return targets, absent


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("model")
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--videos", type=int, default=2)
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  predictor, hits = vlm_jax.load(args.model), []
  for seed in range(args.videos):
    path = args.out / f"long_{seed}.mp4"
    targets, absent = _write(path, seed)
    start = time.perf_counter()
    queries = [target.name for target in targets] + [absent]
    *results, missing = predictor.predict(path, queries, output=args.out)
    for target, result in zip(targets, results, strict=True):
      iou = metrics.first_iou(result["spans"], [target.span])
      hits.append(iou >= 0.5)
      common.report(
        query=target.name, iou=iou, confidence=result["spans"][0][2]
      )
    common.report(
      absent=absent,
      confidence=missing["spans"][0][2],
      seconds=time.perf_counter() - start,
    )
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
  common.report(found=sum(hits), trials=len(hits), peak_gib=peak)


if __name__ == "__main__":
  main()
