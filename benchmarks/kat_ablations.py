"""Trains KAT's default config, and again with each part changed.

python -m benchmarks.kat_ablations OUT [--rows default none] [FLAGS]

Other flags, such as the data and the index, go to each run. Knowledge is
cached, so only the first run pays for it.
"""

import argparse
import pathlib

from benchmarks import common

_ROWS = {
  "default": (),
  "explicit": ("sources=explicit",),
  "implicit": ("sources=implicit",),
  "none": ("sources=none",),
  "pooled": ("reasoning=pooled",),
  "no_reasoning": ("reasoning=none",),
  "paper_markers": ("markers=paper",),
  "1_entry": ("entries=1",),
  "20_entries": ("entries=20",),
}


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
  args, flags = parser.parse_known_args()
  for row in args.rows:
    seconds, [scores] = common.timed(
      common.command,
      "--config=configs/kat.py",
      f"--workdir={args.out / row}",
      *(f"--config.model.{setting}" for setting in _ROWS[row]),
      *flags,
    )
    common.report(row=row, seconds=seconds, **scores)


if __name__ == "__main__":
  main()
