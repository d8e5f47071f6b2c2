"""Inputs of new lengths and sizes cause few compilations."""

import jax
import numpy as np
import pytest

from benchmarks import common
import vlm_jax

pytestmark = pytest.mark.usefixtures("one_device")


@pytest.fixture
def programs():
  """Lists the programs lowered, whether or not the disk has them compiled."""
  names = []

  def note(event, seconds, **details):
    if event.endswith("jaxpr_to_mlir_module_duration"):
      names.append(details["fun_name"])

  jax.clear_caches()  # Earlier tests may have lowered the same programs.
  jax.monitoring.register_event_duration_secs_listener(note)
  yield names
  jax.monitoring.unregister_event_duration_listener(note)


def noise(*shape):
  return np.random.default_rng(shape).integers(256, size=(*shape, 3), dtype="B")


def test_videos_and_queries(programs):
  model = vlm_jax.load(common.tiny("distime"))
  model.predict(noise(8, 32, 32), "a", fps=4)
  programs.clear()
  for n in range(1, 9):
    model.predict(noise(7 * n, 24 + 2 * n, 64 - 2 * n), ["a"] * n, fps=4)
  assert len(programs) <= 2
  programs.clear()
  for n in range(1, 64, 3):
    model.predict(noise(8, 32, 32), "z" * n, fps=4)
  assert 1 <= len(programs) <= 4


def test_pictures(programs):
  model = vlm_jax.load(common.tiny("zegclip"))
  model.segment(noise(40, 40), ["cat", "dog"])
  programs.clear()
  for n in range(1, 12):
    model.segment(noise(20 + 7 * n, 20 + 7 * n), ["cat", "dog"])
  assert len(programs) <= 1
  programs.clear()
  # Only the joining of windows is compiled again, once for each grid of them.
  for width in range(41, 53):
    model.segment(noise(40, width), ["cat", "dog"])
  assert 1 <= len(programs) <= 4
