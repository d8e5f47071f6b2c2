"""What the benchmark scripts share."""

import json
import pathlib
import subprocess
import sys
from typing import Any


def command(*flags: Any) -> list[dict[str, Any]]:
  """Runs our command line in a new process, and returns its results."""
  argv = [sys.executable, "-m", "vlm_jax.main", *map(str, flags)]
  done = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True)
  return [json.loads(line) for line in done.stdout.splitlines()]


def read_lines(path: pathlib.Path) -> list[dict[str, Any]]:
  return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path: pathlib.Path, rows: list[dict[str, Any]]) -> None:
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def report(**values: Any) -> None:
  """Prints one JSON line."""
  rounded = {
    k: round(v, 3) if isinstance(v, float) else v for k, v in values.items()
  }
  print(json.dumps(rounded), flush=True)
