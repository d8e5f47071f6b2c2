"""Writes videos and a table of labels, trains DisTime on them, and predicts.

python examples/own_dataset.py OUT

A lamp is on for a part of each video. With real videos, leave `:tiny` off the
config's name, for a pretrained model.
"""

import csv
import json
import pathlib
import subprocess
import sys

import numpy as np

import vlm_jax
from vlm_jax.data import video

FPS, QUERY = 4, "the lamp is on"


def film(rng, start, end):
  """Returns 8 seconds of RGB frames."""
  frames = rng.integers(20, 60, (8 * FPS, 64, 64, 3), np.uint8)
  frames[start * FPS : end * FPS, 16:48, 16:48] = 255, 230, 120
  return frames


def write_dataset(root, rng):
  (root / "videos").mkdir(parents=True)
  for split, count in (("train", 12), ("val", 4)):
    rows = [("video", "start", "end", "query")]
    for number in range(count):
      name, start = f"{split}_{number}.mp4", rng.integers(6)
      end = start + rng.integers(2, 4)
      video.write(root / "videos" / name, film(rng, start, end), FPS)
      rows.append((name, start, end, QUERY))
    with open(root / f"{split}.csv", "w", newline="") as file:
      csv.writer(file).writerows(rows)


def main(out):
  rng = np.random.default_rng(0)
  write_dataset(out / "data", rng)
  flags = [
    "--config=configs/distime.py:tiny",
    "--config.data.name=moments",
    f"--config.data.root={out / 'data'}",
    f"--workdir={out / 'run'}",
  ]
  subprocess.run([sys.executable, "-m", "vlm_jax.main", *flags], check=True)

  model = vlm_jax.load(out / "run/model")
  [result] = model.predict(film(rng, 5, 7), QUERY, fps=FPS)
  print(json.dumps(result))


if __name__ == "__main__":
  main(pathlib.Path(sys.argv[1]))
