"""What earlier releases stored still opens, and gives the same answers."""

import json
import shutil

import jax
import numpy as np
from PIL import Image
import pytest

from tests import support
import vlm_jax
from vlm_jax import loading
from vlm_jax.data import image
from vlm_jax.data import packed
from vlm_jax.data import video
from vlm_jax.training import checkpoints
from vlm_jax.training import step as step_lib

STORED = support.ROOT / "tests/stored/distime_v1"
PICTURE = STORED.with_name("segmentation_v1") / "image.png"


def test_a_version_1_model_predicts_as_it_did():
  expected = json.loads((STORED / "expected.json").read_text())
  model = vlm_jax.load(STORED / "model", {"dtype": "float32"})
  [result] = model.predict(STORED / "clip.mp4", expected["query"])
  np.testing.assert_allclose(
    result["spans"][0], expected["spans"][0], atol=0.02
  )


@pytest.mark.parametrize("head", ["zegclip", "clip_rc"])
def test_a_version_1_segmenter_predicts_as_it_did(head):
  folder = STORED.with_name("segmentation_v1")
  model = vlm_jax.load(folder / head, {"dtype": "float32"})
  expected = np.array(Image.open(folder / f"{head}.png"))
  assert np.mean(model.segment(folder / "image.png") == expected) > 0.99


def _predicted(name, *request):
  folder = STORED.with_name(name)
  [result] = vlm_jax.load(folder / "model", {"dtype": "float32"}).predict(
    *request
  )
  return result, json.loads((folder / "expected.json").read_text())


def test_a_version_1_template_predicts_as_it_did():
  result, expected = _predicted("droppath_v1", STORED / "clip.mp4")
  assert dict(result["labels"]) == pytest.approx(
    dict(expected["labels"]), abs=0.01
  )


def test_a_version_1_reader_and_its_index_answer_as_they_did():
  result, expected = _predicted("kat_v1", PICTURE, "What does this shop sell?")
  assert result["answer"] == expected["answer"]
  for now, then in zip(result["knowledge"], expected["knowledge"], strict=True):
    assert now["label"] == then["label"]
    assert now["attention"] == pytest.approx(then["attention"], abs=0.01)


def test_every_predictor_takes_what_is_in_memory(tmp_path):
  clip, question = STORED / "clip.mp4", "What does this shop sell?"
  info = video.probe(clip)
  times = np.arange(0.5 / info.fps, info.duration, 1 / info.fps)
  # Stored as RGB, as the array is, so that it is resized in the same way.
  frames, lossless = video.read_frames(clip, times), tmp_path / "clip.nut"
  video.write_lossless(lossless, frames, info.fps)
  for name, path, given, queries, options in (
    ("distime_v1", lossless, frames, "a red circle", {"fps": info.fps}),
    ("droppath_v1", lossless, frames, (), {"fps": info.fps}),
    ("kat_v1", PICTURE, Image.open(PICTURE), question, {}),
  ):
    model = vlm_jax.load(STORED.with_name(name) / "model", {"dtype": "float32"})
    [expected] = model.predict(path, queries)
    assert model.predict(given, queries, **options) == [expected | {"input": 0}]
  model = vlm_jax.load(PICTURE.with_name("zegclip"), {"dtype": "float32"})
  picture = image.read(PICTURE)
  first, second = model.predict([picture, picture[::-1]], output=tmp_path)
  np.testing.assert_array_equal(model.segment(picture), model.segment(PICTURE))
  np.testing.assert_array_equal(
    Image.open(first["mask"]), model.segment(PICTURE)
  )
  assert second["input"] == 1 and second["mask"] != first["mask"]


def test_a_version_1_prepared_dataset_holds_its_files():
  root = packed.root(str(STORED.with_name("prepared_v1")))
  assert (root / "classes.txt").read_text() == "sky\n"
  np.testing.assert_array_equal(
    image.read(root / "image.png"), image.read(PICTURE)
  )


@pytest.mark.usefixtures("four_devices")
def test_a_version_1_checkpoint_restores_onto_another_mesh(tmp_path):
  setup = loading.setup(None, str(STORED / "model"), {"mesh.fsdp": 2})
  final = {k: v for k, v in setup.task.init().items() if setup.task.trains(k)}
  optimizer = step_lib.make_optimizer(setup.config.optimizer, 120)
  blank = jax.tree.map(lambda x: 0 * x, final)
  like = step_lib.initial_state(blank, optimizer, 0, setup.mesh)
  folder = shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
  with checkpoints.Checkpoints(folder) as store:
    state, notes = store.restore(like)
  assert state.step == notes["history"][-1]["step"] == 120
  np.testing.assert_equal(*jax.device_get((state.params, final)))


def test_a_newer_format_is_refused(tmp_path, capsys):
  (tmp_path / "config.json").write_text('{"format_version": 999}')
  flags = f"--model={tmp_path}", f"--input={STORED / 'clip.mp4'}", "--query=a"
  assert "Upgrade" in support.refusal(capsys, "predict", *flags)
