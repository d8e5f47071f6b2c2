"""Train, search, train again and predict, through the command line."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from tests import support
import vlm_jax
from vlm_jax import loading
from vlm_jax.data import pipeline
from vlm_jax.data import video
from vlm_jax.tasks.droppath.datasets import rendered
from vlm_jax.training import step as step_lib

pytestmark = pytest.mark.usefixtures("one_device")
SPEC = f"{support.ROOT}/configs/droppath.py:tiny"
FLAGS = f"--config={SPEC}", "--config.dtype=float32"


def _tensors(folder):
  return safetensors.numpy.load_file(folder / "model/weights.safetensors")


def _scores(folder):
  return json.loads((folder / "metrics.json").read_text())


def _searched(capsys, folder, steps):
  """Trains `template` and searches it into `found`; returns the strategies."""
  template = folder / "template"
  training = f"--config.num_steps={steps}", f"--workdir={template}"
  assert support.run(capsys, *FLAGS, *training)[0] == 0
  status, rows, _ = support.run(
    capsys, "search", *FLAGS, f"--model={template}", f"--workdir={folder}/found"
  )
  assert status == 0
  return rows


@pytest.mark.slow
def test_a_template_learns_motion_from_scratch(tmp_path, capsys):
  rows, template = _searched(capsys, tmp_path, 700), tmp_path / "template"
  assert {row["name"]: row["top1"] for row in rows}["S"] < rows[0]["top1"]
  assert (
    _scores(template)["top1"] >= 60 and _scores(template)["constant_top1"] == 25
  )
  tensors = _tensors(template)
  assert abs(tensors["blocks_0/t/gate/logit"] - np.log(1 / 9)) > 0.05
  assert not np.allclose(tensors["head/norm/var"], 1, atol=0.05)


def test_search_ships_a_network_that_trains_again(tmp_path, capsys):
  template, found, tuned = (
    tmp_path / n for n in ("template", "found", "tuned")
  )
  rows = _searched(capsys, tmp_path, 20)
  assert len(rows) == len({row["strategy"] for row in rows}) > 8
  assert [row["top1"] for row in rows] == sorted(
    (r["top1"] for r in rows), reverse=True
  )
  named = {row["name"]: row for row in rows}
  assert named["S"]["gflops"] < named["ST"]["gflops"] < named["S+ST"]["gflops"]
  assert not any("gate" in path for path in _tensors(found))
  assert (found / "report.html").read_text().count("<img") > 2
  ranking = json.loads((template / "model/network.json").read_text())["ranking"]
  assert ranking and all(name.startswith("train") for name in ranking)

  # New classes keep all but the classifier.
  rng = np.random.default_rng(0)
  for label, direction in (("east", "right"), ("west", "left")):
    for index in range(4):
      path = tmp_path / "own" / label / f"{index}.mp4"
      path.parent.mkdir(parents=True, exist_ok=True)
      video.write(path, rendered.render(direction, rng), rendered.FPS)
  data = (
    "--config.data.name=video_folders",
    f"--config.data.root={tmp_path / 'own'}",
  )
  start = *FLAGS, *data, f"--model={found}", f"--workdir={tuned}"
  assert "do not have" in support.refusal(capsys, "eval", *start)
  assert "template" in support.refusal(capsys, "search", *start)
  assert "cannot change" in support.refusal(
    capsys, *start, "--config.model.strategy=S"
  )
  status, _, said = support.run(
    capsys, *start, "--config.num_steps=2", "--config.model.scene=auto"
  )
  assert status == 0 and "scenes are removed" in said
  before, after = (_tensors(f)["stem/conv/kernel"] for f in (found, tuned))
  assert 0 < support.relative_error(after, before) < 0.2
  assert not json.loads((tuned / "model/network.json").read_text())["scene"]
  model = vlm_jax.load(tuned)
  [result] = model.predict(path)
  assert {name for name, _ in result["labels"]} == {"east", "west"}
  assert sum(chance for _, chance in result["labels"]) == pytest.approx(1, 1e-4)
  assert model.predict([path, path]) == [result] * 2


@pytest.mark.slow
def test_the_warm_up_leaves_the_gates_alone():
  overrides = {"dtype": "float32", "loss.ungated_epochs": 1, "remat": True}
  task = loading.setup(SPEC, None, overrides, train=True).task
  task.read(train=True)
  params = task.init()
  examples = task.examples(params)
  gradients = jax.jit(step_lib.gradients, static_argnums=0)
  for first, moves in (
    (examples.per_epoch - 2, False),
    (examples.per_epoch, True),
  ):
    batch = pipeline.stack(
      examples.dataset[first + i]["inputs"] for i in (0, 1)
    )
    grads, _ = gradients(
      task.loss, params, {}, pipeline.stack([batch]), jax.random.key(0)
    )
    assert all(bool(x != 0) == moves for p, x in grads.items() if "logit" in p)


def test_the_papers_schedule_starts_again_with_the_gates():
  config = loading.setup(SPEC.replace("tiny", "ssv2"), None, {}).config
  schedule = step_lib.make_schedule(config.optimizer, 140)
  rates = [schedule(epoch) / 0.005 for epoch in (0, 30, 49, 50, 90, 139)]
  np.testing.assert_allclose(rates, [1, 0.1, 0.01, 1, 0.1, 0.001], 1e-5)
  assert config.loss.ungated_epochs == 50 and config.data.flip == "auto"
  # Momentum 0.9 makes the second step 1.9 times the first.
  optimizer, one = (
    step_lib.make_optimizer(config.optimizer, 140),
    {"w": np.ones(1, np.float32)},
  )
  _, state = optimizer.update(one, optimizer.init(one), one)
  assert optimizer.update(one, state, one)[0]["w"] == pytest.approx(-0.0095)
