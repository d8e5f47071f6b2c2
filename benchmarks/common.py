"""What the benchmark scripts share."""

from collections.abc import Callable, Mapping
import concurrent.futures
import json
import multiprocessing
import pathlib
import statistics
import subprocess
import sys
import time
from typing import Any

import jax

from vlm_jax.layers import precision

CONFIGS = ("distime", "zegclip", "clip_rc", "droppath", "kat")


def tiny(name: str) -> str:
  return f"{pathlib.Path(__file__).parents[1]}/configs/{name}.py:tiny"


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


_held: list[Any] = []  # In a worker of `Apart`, its object.


def _hold(make: Callable[..., Any], *args: Any) -> None:
  _held.append(make(*args))


def _call(method: str) -> Any:
  return getattr(_held[0], method)()


class Apart(concurrent.futures.ProcessPoolExecutor):
  """Makes an object in a process of its own, and calls its methods there."""

  def __init__(self, make: Callable[..., Any], *args: Any) -> None:
    spawn = multiprocessing.get_context("spawn")
    super().__init__(1, spawn, _hold, (make, *args))

  def call(self, method: str) -> Any:
    return self.submit(_call, method).result()


def race(
  name: str,
  ours: Callable[[], Any],
  peers: Mapping[str, Callable[[], Any]],
  rounds: int,
  agree: Callable[[Any, Any], None],
  peer_share: float = 1.0,
) -> None:
  """Times the sides in turn, checks each result, and reports the medians.

  A peer's name is its dtype, after its form and a space if it is not plain.
  One that does only a share of a job of equal parts has its time scaled.
  """
  first, expected = timed(ours)
  seconds: dict[str, list[float]] = {side: [] for side in ("ours", *peers)}
  for _ in range(rounds):
    for side, run in {"ours": ours, **peers}.items():
      elapsed, result = timed(run)
      agree(result, expected)
      seconds[side].append(elapsed)
  ours_s = statistics.median(seconds["ours"])
  for side in peers:
    form, _, dtype = side.rpartition(" ")
    peer_s = statistics.median(seconds[side]) / peer_share
    report(
      name=name,
      peer=form or "plain",
      peer_dtype=dtype,
      ours_dtype=precision.resolve("auto"),
      ours_s=ours_s,
      peer_s=peer_s,
      speedup=peer_s / ours_s,
      first_call_s=first,
    )
