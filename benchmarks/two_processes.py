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
from vlm_jax import files
from vlm_jax.data import video
from vlm_jax.tasks.distime.datasets import scenes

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


def training_flags(name: str, *more: str) -> list[str]:
  return [
    f"--config={common.tiny(name)}",
    f"--config.num_steps={_STEPS}",
    "--config.dtype=float32",
    "--config.eval_before=False",
    # Adam would blow up the rounding errors of gradients that should be zero.
    "--config.optimizer.name=sgd",
    *more,
  ]


def compare(name: str, out: pathlib.Path, *more: str) -> dict[str, Any]:
  """Returns the largest gaps to one process, in weights and in metrics."""
  flags = training_flags(name, *more)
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


def _search(out: pathlib.Path, workdir: pathlib.Path) -> list[Any]:
  model = f"--model={out / 'droppath/alone'}"
  config = f"--config={common.tiny('droppath')}"
  return [
    "search",
    config,
    model,
    "--config.dtype=float32",
    f"--workdir={workdir}",
  ]


def _index(out: pathlib.Path, folder: pathlib.Path) -> list[Any]:
  facts = [dict(label=f"bird {i}", description="a bird") for i in range(700)]
  common.write_lines(out / "facts.jsonl", facts)
  config = f"--config={common.tiny('kat')}"
  return [
    "index",
    config,
    f"--input={out / 'facts.jsonl'}",
    f"--output={folder}",
  ]


def _annotate(out: pathlib.Path, folder: pathlib.Path) -> list[Any]:
  (out / "raw").mkdir(exist_ok=True)
  for index in range(3):
    shown = [scenes.Appearance("a red circle", 8 * index, 8 * index + 12)]
    frames = scenes.render(32, shown, np.random.default_rng(0))
    files.create(out / f"raw/{index}.mp4", video.mp4(frames, scenes.FPS))
  return [
    "annotate",
    f"--input={out / 'raw'}",
    f"--output={folder / 'labels.jsonl'}",
    f"--model={out / 'distime/alone'}",
    "--captioner=tiny",
  ]


# The other command that each config has, and a file that it writes.
_COMMANDS = {
  "distime": (_annotate, "labels.jsonl"),
  "droppath": (_search, "predictions.json"),
  "kat": (_index, "00000.safetensors"),
}


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("configs", nargs="*", default=common.CONFIGS)
  args = parser.parse_args()
  for name in args.configs:
    common.report(**compare(name, args.out / name))
    if name in _COMMANDS:
      flags, written = _COMMANDS[name]
      alone, pair = (args.out / name / kind for kind in ("by_one", "by_two"))
      assert finish(start(*flags(args.out, pair)))[0] == [0, 0]
      common.command(*flags(args.out, alone))
      same = (alone / written).read_bytes() == (pair / written).read_bytes()
      common.report(command=flags.__name__[1:], identical=same)


if __name__ == "__main__":
  main()
