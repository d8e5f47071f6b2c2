"""Runs each `:tiny` config as two processes on loopback, and as one.

python -m benchmarks.two_processes OUT [CONFIG...]

The pair is stopped with SIGTERM and resumed, and one process also resumes from
a copy of its checkpoint. Both must end as the unbroken single process does.
"""

import argparse
import json
import os
import pathlib
import shutil
import signal
import socket
import subprocess
import time
from typing import Any

import numpy as np
import safetensors.numpy

from benchmarks import common

_STEPS = 12


def start(*flags: Any, count: int = 2) -> list[subprocess.Popen]:
  """Starts a command's processes, with one CPU device each."""
  with socket.create_server(("127.0.0.1", 0)) as server:
    address = f"127.0.0.1:{server.getsockname()[1]}"
  env = os.environ | dict(
    JAX_PLATFORMS="cpu",
    VLM_JAX_COORDINATOR=address,
    VLM_JAX_PROCESSES=str(count),
  )
  return [
    common.start(*flags, env=env | {"VLM_JAX_PROCESS": str(index)})
    for index in range(count)
  ]


def finish(group: list[subprocess.Popen]) -> tuple[list[int], list[list[dict]]]:
  """Returns each process's status and results."""
  try:
    outputs = [process.communicate(timeout=600)[0] for process in group]
  finally:
    for process in group:
      process.kill()
  results = [[*map(json.loads, out.splitlines())] for out in outputs]
  return [process.returncode for process in group], results


def await_training(group: list[subprocess.Popen], folder: pathlib.Path) -> None:
  while not (folder / "tensorboard").exists():
    assert all(process.poll() is None for process in group)
    time.sleep(0.002)


def _weights(folder: pathlib.Path) -> np.ndarray:
  stored = safetensors.numpy.load_file(folder / "model/weights.safetensors")
  return np.concatenate([stored[path].ravel() for path in sorted(stored)])


def compare(name: str, out: pathlib.Path) -> dict[str, Any]:
  """Returns the largest gaps to one process, in weights and in metrics."""
  flags = [
    f"--config={common.tiny(name)}",
    f"--config.num_steps={_STEPS}",
    "--config.dtype=float32",
    "--config.eval_before=False",
    # Adam would blow up the rounding errors of gradients that should be zero.
    "--config.optimizer.name=sgd",
  ]
  alone, pair, moved = (out / kind for kind in ("alone", "pair", "moved"))
  both = [*flags, f"--workdir={pair}", "--config.mesh.fsdp=2"]
  group = start(*both)
  await_training(group, pair)
  group[1].send_signal(signal.SIGTERM)
  assert finish(group) == ([143, 143], [[], []])
  stopped = common.latest_checkpoint(pair)
  shutil.copytree(pair, moved)
  statuses, ([together], silent) = finish(start(*both))
  assert statuses == [0, 0] and not silent
  [expected] = common.command(*flags, f"--workdir={alone}")
  [resumed] = common.command(*flags, f"--workdir={moved}")
  weights = _weights(alone)
  return dict(
    config=name,
    stopped_at=stopped,
    weight_gap=max(
      float(abs(_weights(f) - weights).max()) for f in (pair, moved)
    ),
    metric_gap=max(
      abs(other[key] - expected[key])
      for other in (together, resumed)
      for key in expected
    ),
  )


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("configs", nargs="*", default=common.CONFIGS)
  args = parser.parse_args()
  for name in args.configs:
    common.report(**compare(name, args.out / name))


if __name__ == "__main__":
  main()
