"""Measures the time and memory of `predict` on a photo of 24 megapixels.

python -m benchmarks.large_photo PHOTO OUT [--config configs/clip_rc.py]

Enlarges PHOTO to 6000x4000, and asks for COCO-Stuff's 171 classes.
"""

import argparse
import pathlib
import resource

from PIL import Image

from benchmarks import common
from vlm_jax.tasks.segmentation.datasets import classes


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("photo")
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--config", default="configs/clip_rc.py")
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  path = args.out / "large.jpg"
  Image.open(args.photo).convert("RGB").resize((6000, 4000)).save(path)
  flags = [f"--config={args.config}", f"--input={path}", f"--output={args.out}"]
  flags += [f"--query={name}" for name in classes.COCO_STUFF]
  for run in ("first", "again"):
    seconds, [result] = common.timed(lambda: common.command("predict", *flags))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    size = Image.open(result["mask"]).size
    common.report(run=run, seconds=seconds, peak_gib=peak, mask=size)


if __name__ == "__main__":
  main()
