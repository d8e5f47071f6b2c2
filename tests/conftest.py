"""Gives every test several CPU devices and a cache folder of its own."""

import os

import hypothesis
import jax
import pytest

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)

hypothesis.settings.register_profile(
  "quick", max_examples=40, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
  folder = tmp_path_factory.getbasetemp()
  if "PYTEST_XDIST_WORKER" in os.environ:  # Workers share compiled programs.
    folder = folder.parent
  with pytest.MonkeyPatch.context() as patch:
    patch.setenv("VLM_JAX_CACHE", str(folder / "cache"))
    yield
