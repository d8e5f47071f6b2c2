"""Readers, clips, splits and scores."""

import json
import zipfile

import hypothesis
from hypothesis import strategies as st
import numpy as np
import pytest
from scipy import stats

from tests import support
from vlm_jax import errors
from vlm_jax.data import image
from vlm_jax.data import video
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import datasets
from vlm_jax.tasks.droppath import metrics
from vlm_jax.tasks.droppath import scenes
from vlm_jax.tasks.droppath.datasets import layouts
from vlm_jax.tasks.droppath.datasets import records

FRAMES = [np.full((32, 48, 3), 20 * i, np.uint8) for i in range(12)]

# Each layout's annotation files, and its two videos.
LAYOUTS = {
  "ssv1": (
    {
      "s-v1-train.csv": "1;Opening é\n",
      "s-v1-validation.csv": "2;Closing, slowly\n",
    },
    ["frames/1/00001.jpg", "frames/2/00001.jpg"],
  ),
  "ssv2": (
    {
      "labels/train.json": '[{"id": "1", "template": "Opening [é]"}]\n',
      "labels/validation.json": '[{"id": 2, "template": "Closing, slowly"}]\n',
    },
    ["videos/1.webm", "videos/2.webm"],
  ),
  "kinetics400": (
    {
      "train.csv": "label,youtube_id,time_start,time_end\nOpening é,a,0,10\n",
      "validate.csv": "Label;YouTube id;time_start;time_end\n"
      "Closing, slowly;b;5;15\n",
    },
    ["train/a_000000_000010.mp4", "val/b.mp4"],
  ),
  "video_folders": (
    {},
    ["Train/Opening é/a.MP4", "Test/Closing, slowly/b/1.png"],
  ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@hypothesis.settings(max_examples=4)
@hypothesis.given(
  bom=st.booleans(), newline=st.sampled_from(["\n", "\r\n\r\n"])
)
def test_layouts_as_people_save_them(name, bom, newline, tmp_path_factory):
  root, (annotations, videos) = tmp_path_factory.mktemp(name), LAYOUTS[name]
  for file, content in (annotations | dict.fromkeys(videos, "")).items():
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_bytes(
      ("\ufeff" * bom + content.replace("\n", newline)).encode()
    )
  data = layouts.read(name, root)
  found = [*data.train, *data.val]
  assert [v.label for v in found] == ["Opening é", "Closing, slowly"]
  for own, file in zip(found, videos, strict=True):
    assert (
      own.path == (root / file).parent
      if file[-1] == "g"
      else own.path == root / file
    )
  assert data.flips == (name == "kinetics400")


def test_a_missing_video_is_named_and_never_replaced(tmp_path):
  (tmp_path / "train.txt").write_text("my clip 12 3\n")
  with pytest.raises(errors.UserError, match="line 1: .*'my clip'"):
    layouts.read("frame_lists", tmp_path)


def test_a_class_is_not_split_by_its_spaces_or_left_empty(tmp_path):
  rows = "label,youtube_id,time_start,time_end\na\xa0 b,x,0,9\n"
  (tmp_path / "train.csv").write_text(rows, "utf-8")
  [found] = layouts.read("kinetics400", tmp_path, with_videos=False).train
  assert found.label == "a b"
  (tmp_path / "train.csv").write_text(rows + ",y,0,9\n", "utf-8")
  with pytest.raises(errors.UserError, match="line 3: the class is empty"):
    layouts.read("kinetics400", tmp_path, with_videos=False)


def test_the_real_samples():
  ucf = layouts.read("ucf101", support.real_data("ucf101"))
  assert (len(ucf.train), len(ucf.val), len({v.label for v in ucf.val})) == (
    135,
    44,
    9,
  )
  weizmann = layouts.read("video_folders", support.real_data("weizmann"))
  assert (len(weizmann.train), len({v.label for v in weizmann.train})) == (
    70,
    10,
  )


@pytest.mark.parametrize("form", ["file", "folder", "zip"])
def test_clips_cover_a_video_to_its_last_frame(form, tmp_path):
  path, pngs = (
    tmp_path,
    {f"f{i + 1}.png": image.png(x) for i, x in enumerate(FRAMES)},
  )
  if form == "file":
    video.write(path := tmp_path / "a.mp4", FRAMES, 12)
  elif form == "folder":
    for name, content in pngs.items():
      (path / name).write_bytes(content)
  else:
    with zipfile.ZipFile(path / clips.ARCHIVE, "w") as archive:
      for name, content in pngs.items():
        archive.writestr(name, content)
  source = clips.probe(path, 0)
  assert (source.length, source.shape) == (12, (32, 48))

  def numbers(frames, stride, count, source=source):
    cut = clips.Cutter(frames, stride, 32, True).evenly(source, count)
    assert cut.shape[2:] == (32, 32, 3)
    return np.round(cut.mean((2, 3, 4)) / 20).tolist()

  assert numbers(3, 2, 2) == [[0, 2, 4], [7, 9, 11]]
  assert numbers(2, 1, 1) == [[5, 6]]
  assert numbers(3, 8, 1) == [[0, 8, 11]]
  if form == "file":
    assert numbers(3, 1, 2, clips.probe(path, 4)) == [[1, 4, 7], [4, 7, 10]]


@hypothesis.given(
  st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1),
  st.floats(0, 0.9),
)
def test_a_cut_keeps_groups_whole_and_every_class(pairs, share):
  videos = [
    records.Video(str(i), None, str(c), f"{c}/{g}")
    for i, (c, g) in enumerate(pairs)
  ]
  kept, held = datasets.cut(videos, share)
  assert len(kept) + len(held) == len(videos)
  assert {v.label for v in kept} == {v.label for v in videos}
  assert not {v.group for v in kept} & {v.group for v in held}
  assert len({v.group for v in held}) <= share * len(set(pairs)) + 0.5
  assert set(datasets.cut(videos[::-1], share)[1]) == set(held)


@hypothesis.given(st.integers(1, 500), st.floats(0, 1))
def test_intervals_are_wilsons(count, share):
  right = round(share * count)
  expected = stats.binomtest(right, count).proportion_ci(method="wilson")
  np.testing.assert_allclose(
    metrics.interval(right, count), 100 * np.array(expected), atol=1e-3
  )


def test_score_needs_every_video_but_no_video_file(tmp_path, capsys):
  (tmp_path / "testlist01.txt").write_text("A/a.avi\nB/b.avi\n")
  answer = [{"label": "b", "score": 0.1}, {"label": "a", "score": 0.9}]
  file = tmp_path / "p.json"
  flags = (
    "score",
    "--benchmark=ucf101",
    f"--predictions={file}",
    f"--references={tmp_path}",
  )
  file.write_text(json.dumps({"results": {"a": answer}}))
  assert "no result for b" in support.refusal(capsys, *flags)
  file.write_text(json.dumps({"results": {"a": answer, "b": answer}}))
  [scores] = support.run(capsys, *flags)[1]
  assert (scores["top1"], scores["top5"]) == (50, 100)


def test_removing_the_scene_keeps_only_what_changes(tmp_path):
  cut = []
  for name, frames in ("dark", FRAMES[:3]), ("light", FRAMES[6:9]):
    (tmp_path / name).mkdir()
    for index, frame in enumerate(frames):
      (tmp_path / name / f"{index}.png").write_bytes(image.png(frame))
    cutter = clips.Cutter(3, 1, 32, keep_aspect=True, scene=False)
    cut += [*cutter.evenly(clips.probe(tmp_path / name, 0), 1)]
  np.testing.assert_array_equal(*cut)
  assert np.diff(cut[0].mean((1, 2, 3))).tolist() == [20, 20]


def test_the_scene_probe_is_scored_on_groups_that_it_did_not_see():
  labels, rng = np.arange(40) % 4, np.random.default_rng(0)
  groups = np.arange(40) % 20  # Pairs of one class.
  twins = rng.normal(size=(20, 64))[groups]
  assert scenes.probe(twins, labels, np.arange(40)).all()
  assert scenes.probe(twins, labels, groups).mean() < 0.5
  assert scenes.probe(np.eye(4)[labels], labels, groups).all()
