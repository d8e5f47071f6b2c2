"""Runs DropPath's three commands with the default config, and times them.

python -m benchmarks.droppath_workflow OUT [--ucf101 ROOT | --weizmann ROOT]

Other flags go to each command. Weizmann's last two people by name are held
out. `--tune` leaves the evaluation videos aside, and holds out the last third
of the training groups or people in their place.
"""

import argparse
import json
import pathlib

from benchmarks import common
from vlm_jax.tasks.droppath.datasets import layouts


def _linked(videos: dict, held: set[str], out: pathlib.Path) -> list[str]:
  """Lays out videos as class folders; each maps to its group."""
  for video, group in videos.items():
    split = "val" if group in held else "train"
    link = out / split / video.label / video.path.name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(video.path.absolute())
  return ["--config.data.name=video_folders", f"--config.data.root={out}"]


def _data(args: argparse.Namespace) -> list[str]:
  if args.weizmann:
    videos = layouts.read("video_folders", args.weizmann).train
    people = {video: video.path.stem.split("_")[0] for video in videos}
    names = sorted(set(people.values()))[: -2 if args.tune else None]
    used = {video: name for video, name in people.items() if name in names}
    return _linked(used, set(names[-2:]), args.out / "data")
  if args.ucf101 and args.tune:
    videos = layouts.read("ucf101", args.ucf101).train
    groups = {video: video.group.rpartition("_")[2] for video in videos}
    names = sorted(set(groups.values()))
    held = set(names[2 * len(names) // 3 :])
    return [*_linked(groups, held, args.out / "data"), "--config.data.flip=yes"]
  if args.ucf101:
    return ["--config.data.name=ucf101", f"--config.data.root={args.ucf101}"]
  return []


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--ucf101", type=pathlib.Path)
  parser.add_argument("--weizmann", type=pathlib.Path)
  parser.add_argument("--tune", action="store_true")
  parser.add_argument("--stages", type=int, default=3)
  args, flags = parser.parse_known_args()
  flags = ["--config=configs/droppath.py", *_data(args), *flags]
  stages = {"template": "train", "search": "search", "tuned": "train"}
  model = []
  for stage, command in list(stages.items())[: args.stages]:
    folder = args.out / stage
    seconds, rows = common.timed(
      common.command, command, *flags, *model, f"--workdir={folder}"
    )
    scores = json.loads((folder / "metrics.json").read_text())
    common.report(stage=stage, seconds=seconds, **scores)
    for row in rows if command == "search" else ():
      if row["name"] or row["rank"] == 1:
        common.report(**row)
    model = [f"--model={folder / 'model'}"]


if __name__ == "__main__":
  main()
