"""Tests for the readers, and for the checks that come before training."""

import csv
import dataclasses
import io
import json
import pathlib
import tempfile

import hypothesis
from hypothesis import strategies as st
import numpy as np
import pytest

from tests import support
from vlm_jax import configuration
from vlm_jax import errors
from vlm_jax.data import shapes
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import datasets
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime.datasets import moments
from vlm_jax.tasks.distime.datasets import rendered

GOOD = dict(vid="a", query="a café", relevant_windows=[[1, 2]])


def _content(items):
  return [dataclasses.replace(item, place="") for item in items]


def _load(root, **overrides):
  config = settings.get_config()
  values = {"name": "moments", "root": root, **overrides}
  configuration.override(config.data, values)
  return datasets.load(config.data, train=True)


@pytest.fixture
def root(tmp_path):
  for name in "ab":
    support.render(tmp_path / "videos" / f"{name}.mp4", 30)
  support.write_lines(tmp_path / "val.jsonl", [GOOD | {"vid": "b"}])
  return tmp_path


@pytest.mark.parametrize(
  "name, file, videos, count, first",
  [
    ("charades_sta", "charades_sta_test.txt", 1334, 3720, (24.3, 30.4)),
    ("activitynet_captions", "val_2.json", 1000, 3512, (0, 4.14)),
    ("qvhighlights", "highlight_val_release.jsonl", 1519, 1550, (82, 150)),
    ("tacos", "test.json", 25, 4001, (141 / 29.4, 354 / 29.4)),
    ("youcook2", "yc2_val.json", 457, 3492, (47, 60)),
    ("nextgqa", "val.csv", 567, 3358, None),
  ],
)
def test_benchmark_files(name, file, videos, count, first, tmp_path):
  folder = support.real_data("annotations") / name
  path = datasets.Source(name, str(folder)).file("val")
  items = datasets.FORMATS[name].read(path, "val")
  flat = records.as_moments(items) or items
  assert (path.name, len({r.video for r in flat}), len(flat)) == (
    file,
    videos,
    count,
  )
  if first:
    assert flat[0].spans[0] == pytest.approx(first)
  else:
    assert items[0].options[items[0].answer] == "unwrap it" and items[0].spans

  for source in folder.glob("*" if name == "nextgqa" else file):
    saved = "\ufeff" + source.read_text().replace("\n", "\r\n\r\n")
    (tmp_path / source.name).write_bytes(saved.encode())
  assert _content(
    datasets.FORMATS[name].read(tmp_path / file, "val")
  ) == _content(items)


def test_youcook2_native_layout(tmp_path):
  steps = [dict(segment=["1", 2], sentence="cut")]
  database = {
    k: dict(subset=k, annotations=steps) for k in ("training", "validation")
  }
  path = support.write_lines(tmp_path / "a.json", [{"database": database}])
  assert _content(datasets.FORMATS["youcook2"].read(path, "val")) == [
    records.Events("", "validation", ((1, 2),), ("cut",))
  ]


_rows = st.lists(
  st.tuples(
    st.text("abé漢,;\"' ", min_size=1, max_size=8)
    .map(lambda s: " ".join(s.split()))
    .filter(bool),
    st.integers(0, 8000),
    st.integers(0, 99),
  ),
  min_size=1,
  max_size=4,
)


@hypothesis.given(
  _rows,
  st.sampled_from(",;\t"),
  st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
  st.sampled_from(["utf-8", "utf-8-sig"]),
  st.sampled_from(
    [str, lambda t: f"{t // 60:02d}:{t % 60:02d}", lambda t: f"{t},0"]
  ),
  st.sampled_from([str.lower, str.title]),
)
def test_every_way_of_saving_reads_the_same(
  rows, separator, newline, encoding, clock, case
):
  rows = [
    (f"v{i}", clock(s), clock(s + n), q, s, s + n)
    for i, (q, s, n) in enumerate(rows)
  ]
  expected = [
    records.Moment("", r[0], (r[4:],), r[3], i) for i, r in enumerate(rows)
  ]
  table = io.StringIO()
  header = [*map(case, ("video", "start", "end", "query"))]
  csv.writer(table, delimiter=separator, lineterminator=newline).writerows(
    [header, *(row[:4] for row in rows)]
  )
  lines = [
    json.dumps(
      {case("vid"): v, "query": q, "relevant_windows": [[s, e]]},
      ensure_ascii=False,
    )
    for v, s, e, q, _, _ in rows
  ]
  with tempfile.TemporaryDirectory() as folder:
    for name, content in (
      ("a.CSV", table.getvalue()),
      ("a.jsonl", newline.join(lines)),
    ):
      path = pathlib.Path(folder, name)
      path.write_bytes(content.encode(encoding))
      assert _content(moments.read(path)) == expected


def test_rows_of_one_query_are_one_moment(tmp_path):
  (tmp_path / "a.csv").write_text(
    "video,start,end,query\na,1,2,walk\na,0:05,0:06.5,walk\n"
  )
  assert [m.spans for m in moments.read(tmp_path / "a.csv")] == [
    ((1, 2), (5, 6.5))
  ]


def _talk(*values, **more):
  turns = [
    {"from": ("human", "gpt")[i % 2], "value": v} for i, v in enumerate(values)
  ]
  return dict(video="a.mp4", conversations=turns, **more)


def test_conversations(tmp_path):
  retrieval = (
    "<video>\nGive you a textual query: 'it's on'. When does the described "
    "content occur in the video? Please return the timestamp in seconds."
  )
  rows = [
    _talk("<video>\nAt <TIME_STAMP>?", "No: <TIME_STAMP>", tgt=[0, 1, "2", 3]),
    _talk(retrieval, "The event is depicted at <TIME_STAMP>.", tgt=[1, 2]),
  ]
  talk, query = moments.read(support.write_lines(tmp_path / "a.jsonl", rows))
  assert talk.turns == (("At ", (0, 1), "?"), ("No: ", (2, 3)))
  assert (query.query, query.spans) == ("it's on", ((1, 2),))


@pytest.mark.parametrize(
  "row, message",
  [
    (GOOD | {"vid": "gone"}, "no file for 'gone'"),
    (GOOD | {"query": "  "}, "query is empty"),
    (GOOD | {"query": None}, "not text"),
    (GOOD | {"relevant_windows": [[2, 1]]}, "ends before it starts"),
    (GOOD | {"relevant_windows": [[1000, 2000]]}, "in seconds"),
    (GOOD | {"relevant_windows": [[0, float("nan")]]}, "not a number"),
    (GOOD | {"relevant_windows": [1, 2]}, "not a span"),
    ({"vid": "a", "query": "q"}, "relevant_windows"),
    (_talk("<TIME_STAMP>", "<TIME_STAMP>", tgt=[0, 1]), "2 <TIME_STAMP> but 1"),
    (_talk("only a question"), "last turn"),
    ("text", "not a JSON object"),
  ],
)
def test_a_bad_row_is_named(root, row, message):
  support.write_lines(root / "train.jsonl", [GOOD, row])
  with pytest.raises(
    errors.UserError, match=f"train.jsonl, line 2: .*{message}"
  ):
    _load(root)


def test_a_corrupt_video_is_named_or_left_out_on_request(root, capsys):
  (root / "videos" / "bad.mp4").write_bytes(b"not a video")
  support.write_lines(root / "train.jsonl", [GOOD, GOOD | {"vid": "bad"}])
  with pytest.raises(errors.UserError, match=r"bad\.mp4"):
    _load(root)
  [(split, _)] = _load(root, skip_invalid="train").train
  assert [video.path.name for video in split] == ["a.mp4"]
  assert "bad.mp4" in capsys.readouterr().err


def test_an_overrun_is_counted_and_kept_as_given(root):
  support.write_lines(root / "train.jsonl", [GOOD])
  support.write_lines(
    root / "val.jsonl", [GOOD | {"vid": "b", "relevant_windows": [[1, 4]]}]
  )
  data = _load(root)
  assert data.counts == {"overrunning_spans": 1}
  assert [m.spans for ms in data.val.values() for m in ms] == [((1, 4),)]


def test_without_an_evaluation_file_videos_are_held_out(root):
  (root / "val.jsonl").unlink()
  support.write_lines(root / "train.jsonl", [GOOD, GOOD | {"vid": "b"}] * 2)
  data = _load(root)
  names = [video.path.name for video in (*data.train[0][0], *data.val)]
  assert sorted(names) == ["a.mp4", "b.mp4"]


def test_the_official_list_of_datasets_is_a_mixture(root):
  support.write_lines(root / "train.jsonl", [GOOD])
  extra = support.write_lines(root / "x.jsonl", [_talk("Hi", "Hello")])
  entry = dict(root=str(root / "videos"), annotation=str(extra), repeat_time=2)
  meta = support.write_lines(root / "meta.json", [{"x": entry}])
  assert [weight for _, weight in _load(root, mixture=[str(meta)]).train] == [
    1,
    2,
  ]


def test_built_in_objects_are_on_screen_exactly_in_their_spans():
  items, folder = rendered.load("tiny", "val")
  for moment in items[:8]:
    path = folder / f"{moment.video}.mp4"
    times = np.arange(0.05, video_lib.probe(path).duration, 0.1)
    frames = video_lib.read_frames(path, times, 48).astype(int)
    distance = np.abs(frames - shapes.OBJECTS[moment.query][0]).max(-1)
    [(start, end)] = moment.spans
    np.testing.assert_array_equal(
      (distance < 25).sum((1, 2)) > 8, (start < times) & (times < end)
    )
