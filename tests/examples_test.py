"""Each program in `examples/` does what it says."""

import json
import runpy
import tomllib

import numpy as np
import pytest

from tests import support
import vlm_jax

pytestmark = pytest.mark.usefixtures("one_device")
EXAMPLES = support.ROOT / "examples"


def _printed(capsys, name, *args):
  runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](*args)
  return json.loads(capsys.readouterr().out)


def test_a_time_head_beats_the_constant_span(capsys):
  scores = _printed(capsys, "time_head")
  assert scores["miou"] > 80 and scores["constant_miou"] < 45


def test_a_region_reads_its_own_patches(capsys):
  assert _printed(capsys, "region_attention")["patches"] == [
    [0, 1, 4, 5],
    [2, 3, 6, 7],
    [8, 9, 12, 13],
    [10, 11, 14, 15],
  ]


def test_the_useful_branch_is_kept(capsys):
  result = _printed(capsys, "drop_path")
  kept = result["share_kept"]
  assert kept["useful_gate"] > 0.9 and kept["noise_gate"] < 0.7
  assert result["best_accuracy"] > 95


@pytest.mark.slow
def test_a_dataset_of_ones_own_trains(capsys, tmp_path):
  result = _printed(capsys, "own_dataset", tmp_path)
  np.testing.assert_allclose(result["spans"][0][:2], [5, 7], atol=0.6)


def test_an_installed_package_adds_a_task(capsys, tmp_path, monkeypatch):
  package = EXAMPLES / "fifth_task"
  flags = f"--config={package}/config.py", f"--workdir={tmp_path / 'run'}"
  monkeypatch.syspath_prepend(package)
  # A package that merely imports is no task.
  assert "no task 'tints'" in support.refusal(capsys, *flags)

  project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
  [(group, points)] = project["entry-points"].items()
  installed = tmp_path / "site/tints-0.1.0.dist-info"
  installed.mkdir(parents=True)
  (installed / "METADATA").write_text("Name: tints\nVersion: 0.1.0\n")
  (installed / "entry_points.txt").write_text(
    f"[{group}]\ntints = {points['tints']}\n"
  )
  monkeypatch.syspath_prepend(installed.parent)
  status, [scores], _ = support.run(capsys, *flags)
  assert status == 0 and scores["top1"] > 90
  pictures = np.uint8(200 * np.eye(3)[[2, 0], None, None])
  assert vlm_jax.load(tmp_path / "run").predict(pictures) == [
    {"input": 0, "tint": "blue"},
    {"input": 1, "tint": "red"},
  ]
