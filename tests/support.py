"""Helpers that several test modules share."""

import json
import os
import pathlib

import numpy as np
import pytest

from vlm_jax import loading
from vlm_jax import main
from vlm_jax.data import video
from vlm_jax.tasks.distime.datasets import scenes

ROOT = pathlib.Path(__file__).parent.parent
TINY = f"{ROOT}/configs/distime.py:tiny"


def real_data(name):
  """Returns a folder of third-party data, or skips the test."""
  root = os.environ.get("VLM_JAX_TEST_DATA")
  if not root:
    pytest.skip(f"Set VLM_JAX_TEST_DATA to a folder that holds {name}/.")
  return pathlib.Path(root) / name


def vectors(name):
  """Returns outputs of a paper's official code."""
  return dict(np.load(ROOT / "tests" / "vectors" / f"{name}.npz"))


def relative_error(actual, expected):
  difference = np.asarray(actual, np.float64) - np.asarray(expected)
  return np.linalg.norm(difference) / np.linalg.norm(expected)


def run(capsys, *flags):
  """Runs the command line; returns its status, JSON lines and messages."""
  capsys.readouterr()
  status = main.main([str(flag) for flag in flags])
  out, err = capsys.readouterr()
  return status, [json.loads(line) for line in out.splitlines()], err


def refusal(capsys, *flags):
  """Runs a command that must fail cleanly, and returns its one message."""
  status, results, err = run(capsys, *flags)
  assert (status, results) == (2, [])
  assert err.count("error: ") == 1
  return err[err.index("error: ") :]


def write_lines(path, rows):
  path.write_text("".join(json.dumps(row) + "\n" for row in rows))
  return path


def setup(train=False, **overrides):
  """Sets up the tiny DisTime in float32; "__" in a key stands for a dot."""
  values = {key.replace("__", "."): value for key, value in overrides.items()}
  return loading.setup(TINY, None, {"dtype": "float32", **values}, train=train)


def jittered(params, scale=0.05):
  """Adds noise, so that no zero-initialised weight hides a fault."""
  rng = np.random.default_rng(0)
  return {
    path: x + (scale * rng.standard_normal(x.shape)).astype(x.dtype)
    for path, x in sorted(params.items())
  }


def render(path, length, *appearances):
  """Writes a video of `length` frames with (name, first, after) objects."""
  shown = [scenes.Appearance(*appearance) for appearance in appearances]
  frames = scenes.render(length, shown, np.random.default_rng(0))
  path.parent.mkdir(parents=True, exist_ok=True)
  video.write(path, frames, scenes.FPS)
  return path


def moments(root, train, val):
  """Writes a dataset of so many videos, and returns its flags."""
  for split, count in (("train", train), ("val", val)):
    rows = []
    for i in range(count):
      name, first = f"{split} {i}", 4 * i
      render(root / f"videos/{name}.mp4", 40, ("a red circle", first, 24))
      span = [first / scenes.FPS, 24 / scenes.FPS]
      rows.append(dict(vid=name, query="a red circle", relevant_windows=[span]))
    write_lines(root / f"{split}.jsonl", rows)
  return "--config.data.name=moments", f"--config.data.root={root}"
