"""Two real processes, on loopback."""

import pytest

from benchmarks import two_processes
from tests import support


@pytest.fixture(scope="module")
def data(tmp_path_factory):
  return support.moments(tmp_path_factory.mktemp("data"), train=4, val=3)


@pytest.mark.slow
def test_two_processes_stop_resume_and_score_as_one(data, tmp_path):
  result = two_processes.compare("distime", tmp_path, *data)
  assert 0 < result["stopped_at"] < 12
  assert result["weight_gap"] < 1e-6 and result["metric_gap"] < 1e-3


@pytest.mark.slow
def test_a_dead_process_ends_the_other(data, tmp_path, capfd):
  flags = two_processes.training_flags("distime", *data)
  group = two_processes.start(
    *flags, "--config.mesh.fsdp=2", f"--workdir={tmp_path}"
  )
  two_processes.await_training(group, tmp_path)
  group[1].kill()
  statuses, results = two_processes.finish(group)
  assert statuses[0] != 0 and results == [[], []]
  assert "Another process of this run has stopped" in capfd.readouterr().err


def test_a_half_named_cluster_is_refused(capsys, monkeypatch):
  monkeypatch.setenv("VLM_JAX_COORDINATOR", "127.0.0.1:1")
  flag = f"--config={support.TINY}"
  assert "VLM_JAX_PROCESSES" in support.refusal(capsys, flag)
