"""Times jobs at a usual size and at ten times it, with small random weights.

python -m benchmarks.growth OUT [--jobs distime_data ...]

The dataset jobs train for one epoch and evaluate. Each job is a new process,
so its figures include start-up, which does not grow.
"""

import argparse
from collections.abc import Callable
import os
import pathlib
import time

import numpy as np

from benchmarks import common
from vlm_jax.data import image
from vlm_jax.data import video
from vlm_jax.tasks.distime.datasets import scenes

_EPOCH = "--config.epochs=1", "--config.min_steps=1", "--config.eval_before=0"


def _copies(
  folder: pathlib.Path, suffix: str, content: bytes, count: int
) -> None:
  folder.mkdir(parents=True, exist_ok=True)
  for index in range(count):
    (folder / f"{index}{suffix}").write_bytes(content)


def _clip(seconds: int) -> bytes:
  shown = [scenes.Appearance("a red circle", 10, 30)]
  frames = scenes.render(seconds * scenes.FPS, shown, np.random.default_rng(0))
  return video.mp4(frames, scenes.FPS)


def _picture() -> bytes:
  return image.png(
    np.random.default_rng(0).integers(0, 256, (96, 128, 3), "u1")
  )


def _train(name: str, reader: str, root: pathlib.Path) -> list[str]:
  return [
    f"--config={common.tiny(name)}",
    f"--config.data.name={reader}",
    f"--config.data.root={root}",
    f"--workdir={root}_run",
    *_EPOCH,
  ]


def _distime_data(root: pathlib.Path, times: int) -> list[str]:
  _copies(root / "videos", ".mp4", _clip(4), 50 * times)
  rows = [
    dict(vid=i, query="a red circle", relevant_windows=[[1, 3]])
    for i in range(50 * times)
  ]
  common.write_lines(root / "train.jsonl", rows)
  return _train("distime", "moments", root)


def _segmentation_data(root: pathlib.Path, times: int) -> list[str]:
  mask = image.png(np.tri(96, 128, dtype=np.uint8))
  _copies(root / "images", ".png", _picture(), 50 * times)
  _copies(root / "masks", ".png", mask, 50 * times)
  (root / "classes.txt").write_text("sky\nland\n")
  return _train("clip_rc", "masks", root)


def _droppath_data(root: pathlib.Path, times: int) -> list[str]:
  for label in "ab":
    _copies(root / label, ".mp4", _clip(4), 25 * times)
  return _train("droppath", "video_folders", root)


def _kat_data(root: pathlib.Path, times: int) -> list[str]:
  _copies(root / "images", ".png", _picture(), 50 * times)
  lines = [f"{i}.png,What is {i}?,a wren\n" for i in range(50 * times)]
  (root / "train.csv").write_text("image,question,answer\n" + "".join(lines))
  facts = [f"bird {i},a kind of bird\n" for i in range(1000 * times)]
  (root / "facts.csv").write_text("label,description\n" + "".join(facts))
  flags = _train("kat", "questions", root)
  common.command(
    "index", flags[0], f"--input={root / 'facts.csv'}", f"--output={root}_index"
  )
  return [
    *flags,
    f"--config.knowledge.index={root}_index",
    "--config.model.sources=explicit",
  ]


def _video_length(root: pathlib.Path, times: int) -> list[str]:
  _copies(root, ".mp4", _clip(150 * times), 1)
  config = f"--config={common.tiny('distime')}"
  return ["predict", config, f"--input={root / '0.mp4'}", "--query=a circle"]


def _class_count(root: pathlib.Path, times: int) -> list[str]:
  _copies(root, ".png", _picture(), 1)
  return [
    "predict",
    f"--config={common.tiny('clip_rc')}",
    f"--input={root / '0.png'}",
    f"--output={root}",
    *(f"--query=kind {i}" for i in range(171 * times)),
  ]


_JOBS: dict[str, Callable[[pathlib.Path, int], list[str]]] = {
  job.__name__[1:]: job
  for job in (
    _distime_data,
    _segmentation_data,
    _droppath_data,
    _kat_data,
    _video_length,
    _class_count,
  )
}


def _cost(flags: list[str]) -> tuple[float, float]:
  """Returns a command's seconds and its peak memory in GiB."""
  start = time.perf_counter()
  process = common.start(*flags)
  process.stdout.read()
  _, status, usage = os.wait4(process.pid, 0)
  assert status == 0, flags
  return round(time.perf_counter() - start, 1), round(
    usage.ru_maxrss / 2**20, 2
  )


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--jobs", nargs="+", default=[*_JOBS], choices=_JOBS)
  args = parser.parse_args()
  for name in args.jobs:
    costs = []
    for times in (1, 10):
      root = args.out / f"{name}_{times}"
      os.environ["VLM_JAX_CACHE"] = f"{root}_cache"
      costs.append(_cost(_JOBS[name](root, times)))
    seconds, memory = zip(*costs, strict=True)
    common.report(job=name, seconds=seconds, peak_gib=memory)


if __name__ == "__main__":
  main()
