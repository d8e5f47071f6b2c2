"""Installs the last commit each way, and runs every tiny config elsewhere.

python -m benchmarks.installs [wheel] [sdist] [git]

Each goes into an empty environment. The wheel's has every requirement at its
lower bound, and the others have the latest releases.
"""

import argparse
import configparser
import json
import pathlib
import subprocess
import tempfile
from typing import Any
import venv

from benchmarks import common

_ROOT = pathlib.Path(__file__).parents[1]


def _output(*argv: Any, cwd: pathlib.Path | None = None) -> str:
  return subprocess.check_output([*map(str, argv)], cwd=cwd, text=True)


def _environment(folder: pathlib.Path, *wanted: Any) -> pathlib.Path:
  """Returns the folder of a new environment's commands."""
  venv.create(folder, with_pip=True)
  _output(folder / "bin/pip", "install", "--no-compile", *wanted)
  return folder / "bin"


def _ways(folder: pathlib.Path) -> dict[str, list[Any]]:
  """Builds the packages, and returns what to ask pip for."""
  clone = folder / "clone"
  _output("git", "clone", "--quiet", _ROOT, clone)
  tools = _environment(folder / "tools", "build")
  _output(tools / "python", "-m", "build", clone)
  setup = configparser.ConfigParser()
  setup.read(clone / "setup.cfg")
  lowest = setup["options"]["install_requires"].replace(">=", "==").split()
  return {
    "wheel": [*clone.glob("dist/*.whl"), *lowest],
    "sdist": [*clone.glob("dist/*.tar.gz")],
    "git": [f"git+{clone.as_uri()}"],
  }


def _try(way: str, wanted: list[Any], folder: pathlib.Path) -> None:
  commands = _environment(folder / "venv", *wanted)
  listed = json.loads(_output(commands / "pip", "list", "--format=json"))
  unwanted = {"torch", "tensorflow"} & {each["name"] for each in listed}
  assert not unwanted, unwanted
  for name in common.CONFIGS:
    flag = f"--config=configs/{name}.py:tiny"
    printed = _output(commands / "vlm-jax", flag, cwd=folder)
    result = json.loads(printed.splitlines()[-1])
    common.report(way=way, config=name, result=result)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("ways", nargs="*", choices=["wheel", "sdist", "git"])
  named = parser.parse_args().ways
  with tempfile.TemporaryDirectory() as name:
    ways = _ways(pathlib.Path(name))
    for way in named or ways:
      _try(way, ways[way], pathlib.Path(name, way))


if __name__ == "__main__":
  main()
