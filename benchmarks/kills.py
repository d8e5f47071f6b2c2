"""Kills each `:tiny` run at random moments, and compares what it exports.

python -m benchmarks.kills OUT [CONFIG...] [--seed 0]
"""

import argparse
import contextlib
import pathlib
import random
import signal
import subprocess

from benchmarks import common

_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)
_WEIGHTS = "model/weights.safetensors"


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("configs", nargs="*", default=common.CONFIGS)
  parser.add_argument("--seed", type=int, default=0)
  args = parser.parse_args()
  rng, same = random.Random(args.seed), []
  for name in args.configs:
    whole, broken = (args.out / name / kind for kind in ("whole", "broken"))
    config = f"--config={common.tiny(name)}"
    process = common.start(config, f"--workdir={whole}")
    began = common.until_training(process, whole)
    process.communicate()
    # From the first step to the export, so most kills meet steps and saves.
    seconds = (whole / _WEIGHTS).stat().st_mtime - began
    stops = []
    for kind in _SIGNALS:
      process = common.start(config, f"--workdir={broken}")
      common.until_training(process, broken)
      with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(rng.uniform(0, 0.5) * seconds)
      process.send_signal(kind)
      process.communicate()
      stops.append((process.returncode, common.latest_checkpoint(broken)))
    common.command(config, f"--workdir={broken}")
    same.append(
      (whole / _WEIGHTS).read_bytes() == (broken / _WEIGHTS).read_bytes()
    )
    common.report(config=name, status_and_checkpoint=stops, identical=same[-1])
  assert all(same)


if __name__ == "__main__":
  main()
