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

# These start first, so that neither worker is left alone with one at the end.
_LONGEST = ("task_test", "commands_test", "trainer_test", "workflow_test")


def pytest_collection_modifyitems(items):
  items.sort(key=lambda item: item.path.stem not in _LONGEST)


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
  folder = tmp_path_factory.getbasetemp()
  if "PYTEST_XDIST_WORKER" in os.environ:  # Workers share compiled programs.
    folder = folder.parent
  with pytest.MonkeyPatch.context() as patch:
    patch.setenv("VLM_JAX_CACHE", str(folder / "cache"))
    yield


@pytest.fixture(scope="module")
def one_device():
  """Hides the other devices, whose turns on two cores slow long runs down."""
  first = jax.devices()[:1]
  with pytest.MonkeyPatch.context() as patch:
    patch.setattr(jax, "devices", lambda *_: first)
    patch.setattr(jax, "local_devices", lambda *_: first)
    yield


@pytest.fixture
def four_devices():
  if jax.device_count() != 4:
    pytest.skip("Needs four devices, as the tests have on a CPU.")
