"""Helpers that several test modules share."""

import os
import pathlib

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).parent.parent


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
