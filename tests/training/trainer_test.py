"""Sharding, accumulation and resuming change no result."""

import contextlib
import json
import os
import resource
import signal

import grain
import jax
import numpy as np
import pytest
import safetensors.numpy

from benchmarks import meshes
from tests import support
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax import sharding
from vlm_jax.backbones import weights
from vlm_jax.data import pipeline
from vlm_jax.reporting import monitor
from vlm_jax.training import step as step_lib
from vlm_jax.training import workdir

FLAGS = (
  f"--config={support.TINY}",
  "--config.num_steps=8",
  "--config.eval_before=False",
  "--config.dtype=float32",
)


def test_gradients_equal_one_device():
  [row] = meshes.compare("distime", [(1, 2, 2)], [2], remat=True)
  assert max(row["loss_error"], row["gradient_error"]) < meshes.TOLERANCE
  assert row["weights_share"] < 0.7


def test_a_late_step_is_reached_without_reading_earlier_ones():
  read = []
  dataset = grain.MapDataset.range(2**40).map(lambda i: read.append(i) or i)
  batches = pipeline.training_batches(
    dataset, 4, range(100_000, 100_002), np.array([1, 3])
  )
  assert np.ravel(list(batches)).tolist() == sorted(read)
  assert sorted(read) == [400_001, 400_003, 400_005, 400_007]


@contextlib.contextmanager
def _files_of_at_most(size):
  """Makes writes fail as they do on a full disk."""
  limits = resource.getrlimit(resource.RLIMIT_FSIZE)
  resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
  try:
    yield
  finally:
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_evaluation_counts_each_item_once():
  mesh = sharding.make_mesh()
  results = pipeline.map_batched(
    jax.jit(lambda x: 2 * x), np.array, range(7), mesh
  )
  assert list(results) == [(i, 2 * i) for i in range(7)]


def test_a_run_survives_sigterm_and_a_full_disk(tmp_path, capsys, monkeypatch):
  whole, parts = (f"--workdir={tmp_path / name}" for name in "ab")
  _, [expected], _ = support.run(capsys, *FLAGS, whole)
  record = monitor.Monitor.record

  def terminate(self, step, values):
    record(self, step, values)
    if step == 2:
      os.kill(os.getpid(), signal.SIGTERM)

  with monkeypatch.context() as patch, pytest.raises(SystemExit):
    patch.setattr(monitor.Monitor, "record", terminate)
    support.run(capsys, *FLAGS, parts)
  with _files_of_at_most(20_000):
    assert "Cannot write a checkpoint" in support.refusal(capsys, *FLAGS, parts)
  _, [resumed], messages = support.run(capsys, *FLAGS, parts)
  assert "Resuming from step 3 of 8" in messages and resumed == expected
  with _files_of_at_most(20_000):
    assert "weights.safetensors" in support.refusal(capsys, *FLAGS, parts)
  a, b = (
    safetensors.numpy.load_file(tmp_path / n / "model/weights.safetensors")
    for n in "ab"
  )
  np.testing.assert_equal(a, b)

  before = {p: p.stat().st_mtime_ns for p in (tmp_path / "a").rglob("*")}
  assert "seed was 0" in support.refusal(
    capsys, *FLAGS, whole, "--config.seed=1"
  )
  assert "made by `train`" in support.refusal(capsys, "eval", *FLAGS, whole)
  assert {
    p: p.stat().st_mtime_ns for p in (tmp_path / "a").rglob("*")
  } == before


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, capsys):
  flags = f"--workdir={tmp_path}", "--config.optimizer.learning_rate=1e30"
  assert "not finite at step 2, on train_" in support.refusal(
    capsys, *FLAGS, *flags
  )
  assert (
    not list(tmp_path.glob("checkpoints/*"))
    and not (tmp_path / "model").exists()
  )


def test_changed_data_and_a_busy_or_foreign_folder_are_refused(tmp_path):
  config = support.setup().config
  run, other = (workdir.describe("train", config, None, data=d) for d in "ab")
  with workdir.claim(tmp_path, run):
    with (
      pytest.raises(ValueError, match="Another process"),
      workdir.claim(tmp_path, other),
    ):
      pass
    (tmp_path / "metrics.json").write_text("{}")
  with pytest.raises(ValueError, match="its data have changed"):
    workdir.check(tmp_path, other)
  (tmp_path / "config.json").write_text(json.dumps({"mine": 1}))
  with pytest.raises(ValueError, match="holds no run"):
    workdir.check(tmp_path, run)


@pytest.mark.usefixtures("four_devices")
def test_a_dry_run_counts_memory_and_writes_nothing(
  tmp_path, capsys, monkeypatch
):
  monkeypatch.chdir(tmp_path)
  monkeypatch.setattr(weights, "complete", None)
  flags = *FLAGS, "--dry_run", "--config.mesh.fsdp=4"
  _, [costs], _ = support.run(capsys, *flags)
  memory, count = costs["per_device"], costs["parameters"]
  assert costs["devices"] == 4 and not list(tmp_path.iterdir())
  assert memory["optimizer_gib"] == pytest.approx(
    2 * memory["trained_gib"], 0.01
  )
  held = (memory["frozen_gib"] + memory["trained_gib"]) * 2**30
  assert (
    count < held < 4 * count * 0.7 and costs["flops_per_step"] > 100 * count
  )
  advice = support.refusal(capsys, *flags, "--config.batch_size=6")
  assert "--config.batch_size=8" in advice


def test_a_video_that_turns_unreadable_is_named(tmp_path):
  support.moments(tmp_path, train=1, val=2)
  task = support.setup(data__name="moments", data__root=tmp_path).task
  task.read(train=True)
  params = task.init()
  dataset = task.examples(params).dataset
  for name in ("train 0", "val 0"):
    (tmp_path / f"videos/{name}.mp4").write_bytes(b"gone")
  with pytest.raises(errors.UserError, match="train 0.mp4"):
    next(pipeline.training_batches(dataset, 1, range(1), np.arange(1)))
  with pytest.raises(errors.UserError, match="val 0.mp4"):
    task.evaluate(params)


def test_remat_saves_memory_and_changes_no_gradient():
  def loss(x, matrices):
    for w in matrices:
      x = jax.checkpoint(lambda x, w: x + jax.numpy.tanh(x @ w) @ w.T)(x, w)
    return x.sum()

  rng = np.random.default_rng(0)
  args = rng.random((256, 16), "f"), [*rng.random((16, 16, 1024), "f") / 100]
  config = defaults.get_config()
  config.remat = True
  mesh = sharding.make_mesh(devices=jax.devices()[:1])
  step = jax.jit(jax.grad(loss))
  program, _ = step_lib.compiled(step, args, config, mesh)
  assert program.memory_analysis().temp_size_in_bytes < 6 * 256 * 1024 * 4
  assert support.relative_error(program(*args), step(*args)) < 1e-5
