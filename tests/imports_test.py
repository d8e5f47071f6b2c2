"""Imports point down the package's layers, and tasks never meet."""

import ast

import pytest

from tests import support

PACKAGE = support.ROOT / "vlm_jax"
# From the top down. A part may import any part of a later line.
LAYERS = [
  "main commands",
  "loading demo",
  "tasks",
  "training",
  "backbones",
  "data",
  "reporting",
  "layers",
  "sharding processes configuration defaults files cache",
  "leases",
  "buckets",
  "errors memory",
]
DEPTHS = {part: i for i, line in enumerate(LAYERS) for part in line.split()}


def _imported(source):
  for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.ImportFrom):
      yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
      yield from (alias.name for alias in node.names)


def _faults(place, source):
  for name in _imported(source):
    package, *parts = name.split(".")
    if package in ("torch", "tensorflow", "tests", "benchmarks"):
      yield name
    elif package == "vlm_jax" and parts:
      upwards = DEPTHS[parts[0]] < DEPTHS[place[0]]
      across = parts[0] == place[0] == "tasks" and parts[:2] != list(place[:2])
      if upwards or across:
        yield name


def test_the_package_keeps_to_them():
  faults = [
    (path.name, name)
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
    for name in _faults(
      path.relative_to(PACKAGE).with_suffix("").parts, path.read_text()
    )
  ]
  assert not faults


@pytest.mark.parametrize(
  "place, source",
  [
    (("layers", "linear"), "from vlm_jax.data import video"),
    (("tasks", "kat", "task"), "from vlm_jax.tasks import distime"),
    (("data", "video"), "def f():\n  import torch"),
  ],
)
def test_a_fault_is_found(place, source):
  assert list(_faults(place, source))
