"""What the benchmark scripts share."""

from collections.abc import Callable
import json
import pathlib
import subprocess
import sys
import time
from typing import Any

import jax

CONFIGS = ("distime", "zegclip", "clip_rc", "droppath", "kat")


def config(name: str, variant: str = "") -> str:
  path = f"{pathlib.Path(__file__).parents[1]}/configs/{name}.py"
  return f"{path}:{variant}" if variant else path


def tiny(name: str) -> str:
  return config(name, "tiny")


def torch_device() -> str:
  """Names the device that JAX computes on, as PyTorch does."""
  return "cuda" if jax.default_backend() == "gpu" else "cpu"


def start(*flags: Any, **options: Any) -> subprocess.Popen:
  """Starts our command line in a new process."""
  argv = [sys.executable, "-m", "vlm_jax.main", *map(str, flags)]
  return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options)


def command(*flags: Any) -> list[dict[str, Any]]:
  """Runs it to its end, and returns its results."""
  process = start(*flags)
  output, _ = process.communicate()
  if process.returncode:
    raise subprocess.CalledProcessError(process.returncode, process.args)
  return [json.loads(line) for line in output.splitlines()]


def until_training(process: subprocess.Popen, folder: pathlib.Path) -> float:
  """Waits until a run trains or ends, and returns the time."""
  logs = {*folder.glob("tensorboard/*")}
  while process.poll() is None and {*folder.glob("tensorboard/*")} == logs:
    time.sleep(0.002)
  return time.time()


def latest_checkpoint(workdir: pathlib.Path) -> int:
  names = [path.name for path in workdir.glob("checkpoints/*")]
  return max(map(int, filter(str.isdigit, names)), default=0)


def read_lines(path: pathlib.Path) -> list[dict[str, Any]]:
  return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path: pathlib.Path, rows: list[dict[str, Any]]) -> None:
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def report(**values: Any) -> None:
  """Prints one JSON line."""
  rounded = {
    k: round(v, 3) or float(f"{v:.2g}") if isinstance(v, float) else v
    for k, v in values.items()
  }
  print(json.dumps(rounded), flush=True)


def timed(run: Callable[..., Any], *args: Any) -> tuple[float, Any]:
  start = time.perf_counter()
  result = run(*args)
  return time.perf_counter() - start, result
