"""Sharding, accumulation and resuming change no result."""

import json
import os
import signal

import jax
import numpy as np
import pytest
import safetensors.numpy

from tests import support
from vlm_jax import sharding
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


def _gradients(microbatches=1, **options):
  setup = support.setup(train=True, microbatches=microbatches, **options)
  task = setup.task
  task.read(train=True)
  params = support.jittered(task.init())
  dataset = task.examples(params).dataset
  batch = pipeline.stack(dataset[i]["inputs"] for i in range(4))
  batch = jax.tree.map(
    lambda x: x.reshape(microbatches, -1, *x.shape[1:]), batch
  )
  trained = {path: x for path, x in params.items() if task.trains(path)}
  with jax.set_mesh(setup.mesh):
    grads, loss = jax.jit(step_lib.gradients, static_argnums=0)(
      task.loss,
      trained,
      params,
      sharding.put_batch(setup.mesh, batch, (None, "batch")),
      jax.random.key(0),
    )
  flat = np.concatenate([np.ravel(grads[path]) for path in sorted(grads)])
  held = sum(x.addressable_shards[0].data.nbytes for x in params.values())
  return flat, float(loss.total), held


@pytest.fixture(scope="module")
def one_device():
  return _gradients(microbatches=4)


@pytest.mark.parametrize(
  "options",
  [{}, dict(mesh__fsdp=2, mesh__tensor=2, microbatches=2, remat=True)],
  ids=["data", "fsdp-tensor-accumulated"],
)
def test_gradients_equal_one_device(options, one_device):
  grads, loss, held = _gradients(**options)
  assert support.relative_error(grads, one_device[0]) < 1e-5
  assert loss == pytest.approx(one_device[1], 1e-5)
  assert (held < 0.7 * one_device[2]) == bool(options)


def test_evaluation_counts_each_item_once():
  mesh = sharding.make_mesh()
  results = pipeline.map_batched(
    jax.jit(lambda x: 2 * x), np.array, range(7), mesh
  )
  assert list(results) == [(i, 2 * i) for i in range(7)]


def test_a_stopped_run_resumes_to_the_same_weights(
  tmp_path, capsys, monkeypatch
):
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
  _, [resumed], messages = support.run(capsys, *FLAGS, parts)
  assert "Resuming from step 3 of 8" in messages and resumed == expected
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
