"""The zero-shot grounder and `annotate`, with real SigLIP weights."""

import json

import numpy as np
import pytest

from tests import mock_server
from tests import support
from vlm_jax.data import video
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import spans
from vlm_jax.tasks.distime.annotation import labeller
from vlm_jax.tasks.distime.datasets import moments
from vlm_jax.tasks.distime.datasets import scenes

pytestmark = pytest.mark.usefixtures("one_device")
TRUTH = {
  "a red circle": (0, 2),
  "a yellow star": (2, 5),
  "a pink heart": (5, 8),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  """Holds one video of three shots."""
  frames = []
  for index, (name, (start, end)) in enumerate(TRUTH.items()):
    count = (end - start) * scenes.FPS
    shot = scenes.render(
      count, [scenes.Appearance(name, 0, count)], np.random.default_rng(0)
    )
    frames += [np.maximum(frame, 50 * index) for frame in shot]
  folder = tmp_path_factory.mktemp("raw")
  video.write(folder / "a.mp4", frames, scenes.FPS)
  return folder


@pytest.mark.slow
def test_zero_shot_finds_what_is_there_and_doubts_what_is_not(folder, capsys):
  queries = [f"--query={q}" for q in (*TRUTH, "a dog runs on a beach")]
  flags = "--config=configs/distime.py:zero_shot", f"--input={folder / 'a.mp4'}"
  _, [*found, absent], _ = support.run(capsys, "predict", *flags, *queries)
  for result, truth in zip(found, TRUTH.values(), strict=True):
    assert (
      spans.iou(result["spans"][0], truth) > 0.7 and result["spans"][0][2] > 0.5
    )
  assert absent["spans"][0][2] < 0.1


@pytest.mark.slow
def test_annotate_resumes_and_its_output_reads_as_training_data(
  folder, tmp_path, capsys
):
  (tmp_path / "raw").mkdir()
  for name in "ab":
    (tmp_path / f"raw/{name}.mp4").symlink_to(folder / "a.mp4")
  output = tmp_path / "labels.jsonl"
  captions = [f"{name}. More text." for name in TRUTH]
  with mock_server.serve([*captions, 401, *captions]) as server:
    flags = ["annotate", f"--input={tmp_path / 'raw'}", f"--output={output}"]
    flags += [f"--endpoint={server.url}", "--captioner=any"]
    assert support.run(capsys, *flags)[0] == 2 and not output.exists()
    assert support.run(capsys, *flags)[0] == 0
  assert len(server.requests) == 7  # The first video was not captioned again.

  rows = [json.loads(line) for line in output.read_text().splitlines()]
  assert {row["labels"] for row in rows} == {"model-labelled"}
  read = moments.read(output)
  assert [(m.video, m.query) for m in read] == [
    (f"raw/{v}.mp4", q) for v in "ab" for q in TRUTH
  ]
  assert all(spans.iou(m.spans[0], TRUTH[m.query]) > 0.9 for m in read)
  task = support.setup(data__name="moments", data__root=output).task
  task.read(train=True)
  assert len(task.data.train[0][0]) == len(task.data.val) == 1

  output.write_text("edited by hand")
  assert "Choose another --output" in support.refusal(capsys, *flags)
  assert output.read_text() == "edited by hand"


@pytest.mark.slow
def test_a_grounder_plugs_in_and_the_scorer_rejects_its_bad_spans(folder):
  label = labeller.Labeller(
    None, {"mine": lambda path, said: [(0, 1)] * len(said)}
  )
  [row] = label(records.Video.open(folder / "a.mp4"), ["a pink heart"])
  assert row["proposals"]["mine"] == [0, 1] and row["grounder"] != "mine"
