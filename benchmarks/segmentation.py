"""Scores the default segmentation configs before and after training.

python -m benchmarks.segmentation NAME ROOT OUT [--heads zegclip] [FLAGS]

Other flags go to each command. For a sample of ADE20K with no training split,
`--halve` trains on every other validation image and scores the rest.
"""

import argparse
import pathlib

from benchmarks import common
from vlm_jax.tasks.segmentation.datasets import layouts

_SCORES = ("pacc", "miou_seen", "miou_unseen", "hiou")


def _halved_ade20k(root: pathlib.Path, out: pathlib.Path) -> pathlib.Path:
  links = {out / "objectInfo150.txt": next(root.rglob("objectInfo150.txt"))}
  for index, sample in enumerate(layouts.ade20k(root).val):
    split = ("training", "validation")[index % 2]
    links[out / "images" / split / sample.image.name] = sample.image
    links[out / "annotations" / split / sample.mask.name] = sample.mask
  for link, target in links.items():
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target.absolute())
  return out


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("name")
  parser.add_argument("root", type=pathlib.Path)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--heads", nargs="+", default=["zegclip", "clip_rc"])
  parser.add_argument("--halve", action="store_true")
  args, flags = parser.parse_known_args()
  root = (
    _halved_ade20k(args.root, args.out / "data") if args.halve else args.root
  )
  flags += [f"--config.data.name={args.name}", f"--config.data.root={root}"]
  for head in args.heads:
    for command in ("eval", "train"):
      seconds, [scores] = common.timed(
        common.command,
        command,
        f"--config=configs/{head}.py",
        "--config.eval_before=False",
        f"--workdir={args.out / f'{head}_{command}'}",
        *flags,
      )
      common.report(
        head=head,
        trained=command == "train",
        seconds=seconds,
        constant_pacc=scores["constant_pacc"],
        **{key: scores[key] for s in _SCORES for key in (s, f"{s}_se")},
      )


if __name__ == "__main__":
  main()
