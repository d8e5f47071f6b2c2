"""The metrics against the official scorers, and `score` on published output."""

import json
import shutil

import hypothesis
from hypothesis import strategies as st
import numpy as np
from pycocoevalcap.cider import cider
import pytest

from tests import support
from vlm_jax.tasks.distime import caption_metrics
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling

OFFICIAL = json.loads(support.vectors("distime")["metrics_json"].item())
_spans = st.lists(
  st.tuples(st.integers(0, 50), st.integers(1, 20)).map(
    lambda x: (x[0], sum(x))
  ),
  min_size=1,
  max_size=5,
)


def _score(capsys, benchmark, predictions, references):
  flags = [f"--predictions={path}" for path in predictions]
  flags += [f"--references={path}" for path in references]
  status, [scores], _ = support.run(
    capsys, "score", f"--benchmark={benchmark}", *flags
  )
  assert status == 0
  return scores


def _expect(scores, expected, tolerance):
  assert {key: scores[key] for key in expected} == pytest.approx(
    expected, abs=tolerance
  )


@pytest.mark.parametrize("case", OFFICIAL["frames"])
def test_official_frames(case):
  video = records.Video(None, case["n_frames"] / case["fps"], case["fps"])
  times = sampling.official_frame_times(
    records.View.of(video, case["window"]), 16
  )
  assert np.round(times * case["fps"]).tolist() == case["indices"]


def test_retrieval_vectors():
  case = OFFICIAL["retrieval"]
  expected = {f"r1@{m}": value for m, value in case["r1"].items()}
  expected |= {f"map@{m}": case["map"][m] for m in ("0.5", "0.75")}
  expected |= {"miou": case["miou"], "map": case["map"]["average"]}
  _expect(
    metrics.retrieval(case["pred"], case["gt"], range(len(case["gt"]))),
    expected,
    0.006,
  )


def test_question_vectors():
  case = OFFICIAL["gqa"]
  right = np.equal(case["answer"], case["choice"])
  scores = metrics.grounded_answers(
    [[s] for s in case["pred"]], case["gt"], right
  )
  names = (
    "acc_gqa",
    "miop",
    "iop@0.3",
    "iop@0.5",
    "miou",
    "iou@0.3",
    "iou@0.5",
  )
  _expect(scores, {name: case[name] for name in names}, 0.051)


@pytest.mark.parametrize("case", OFFICIAL["dvc"])
def test_caption_vectors(case):
  video = caption_metrics.compare(
    *(
      list(zip(case[key], case[f"{key}_text"], strict=True))
      for key in ("pred", "gt")
    )
  )
  assert caption_metrics.localisation_f1(video.overlaps) == pytest.approx(
    case["f1"]
  )
  assert caption_metrics.text_score(cider.Cider(), video) == pytest.approx(
    case["cider"]
  )
  gains = video.overlaps * np.transpose(case["sim"])
  assert caption_metrics.soda(gains) == pytest.approx(case["soda_c"])


@hypothesis.given(_spans, _spans)
def test_retrieval_bounds(predicted, references):
  assert metrics.retrieval([references], [references], [0])["map"] == 100
  assert metrics.retrieval([[]], [references], [0])["miou"] == 0
  scores = metrics.retrieval([predicted], [references], [0])
  assert 0 <= scores["map@0.75"] <= scores["map@0.5"] <= 100
  assert scores == metrics.retrieval(
    [np.multiply(predicted, 4)], [np.multiply(references, 4)], [0]
  )


def test_standard_error_counts_videos_not_queries():
  values = [0.1, 0.5, 0.9, 0.3]
  expected = np.std(values, ddof=1) / 2
  assert metrics.standard_error(values * 5, [0, 1, 2, 3] * 5) == pytest.approx(
    expected
  )


def test_best_constant_span():
  assert metrics.best_constant_miou(
    [[(2, 4)], [(4, 8)], [(9, 10)]], [10, 20, 10]
  ) == pytest.approx(200 / 3)


@pytest.mark.parametrize(
  "java", [False, pytest.param(True, marks=pytest.mark.slow)]
)
def test_meteor_is_real_or_left_out(java, monkeypatch):
  if not java:
    monkeypatch.setattr(
      caption_metrics, "_meteor", caption_metrics._meteor.__wrapped__
    )
    monkeypatch.setenv("PATH", "")
  elif not shutil.which("java"):
    pytest.skip("METEOR needs Java.")
  true = [((0, 4), "Cut the onion."), ((5, 9), "stir the soup")]
  scores = caption_metrics.dense_captions([true, []], [true, true])
  expected = {"f1": 50, "f1_exact_text": 50} | (
    {"meteor": 50, "soda_c": 50} if java else {}
  )
  _expect(scores, expected, 1e-3)
  assert (
    scores["cider"] > 0 and ("meteor" in scores) == ("soda_c" in scores) == java
  )


def test_qvhighlights_sample(capsys):
  folder = support.real_data("annotations/qvhighlights")
  files = (
    [folder / "sample_val_preds.jsonl"],
    [folder / "highlight_val_release.jsonl"],
  )
  expected = {"r1@0.5": 53.94, "r1@0.7": 34.84, "map": 32.2}
  _expect(_score(capsys, "qvhighlights", *files), expected, 0.006)


def _release(name):
  return support.real_data("annotations/distime_1b") / f"{name}.json"


def test_charades_release(capsys, tmp_path):
  references = (
    support.real_data("annotations/charades_sta") / "charades_sta_test.txt"
  )
  found = json.loads(_release("charades_predictions").read_text())
  rows = []
  for line in references.read_text().splitlines():
    vid, query = line.split()[0], line.split("##")[1]
    span = [found[vid][query][key] for key in ("start", "end", "conf")]
    rows.append(dict(vid=vid, query=query, pred_relevant_windows=[span]))
  predictions = support.write_lines(tmp_path / "p.jsonl", rows[::-1])
  expected = {"r1@0.3": 78.1, "r1@0.5": 56.4, "r1@0.7": 29.7, "miou": 52.0}
  _expect(
    _score(capsys, "charades_sta", [predictions], [references]), expected, 0.1
  )


def test_youcook2_release(capsys, tmp_path, monkeypatch):
  monkeypatch.setattr(
    caption_metrics, "_meteor", lambda: None
  )  # It takes minutes.
  results = {
    video: [
      dict(timestamp=e["timestamp"], sentence=e["caption"]) for e in events
    ]
    for video, events in json.loads(
      _release("youcook2_predictions").read_text()
    ).items()
  }
  predictions = support.write_lines(tmp_path / "p.json", [{"results": results}])
  scores = _score(
    capsys, "youcook2", [predictions], [_release("youcook2_references")]
  )
  _expect(scores, {"cider": 15.6, "f1": 20.5}, 0.1)


def test_nextgqa_release(capsys):
  predictions = [_release("nextgqa_spans"), _release("nextgqa_answers")]
  scores = _score(
    capsys, "nextgqa", predictions, [_release("nextgqa_references")]
  )
  _expect(scores, {"acc_gqa": 17.0, "miop": 33.5, "miou": 31.1}, 0.1)


def test_a_missing_prediction_scores_zero_and_a_stray_one_is_refused(
  capsys, tmp_path
):
  truth = [
    dict(qid=i, vid="a", query="q", relevant_windows=[[1, 2]]) for i in (7, 8)
  ]
  references = support.write_lines(tmp_path / "r.jsonl", truth)
  row = dict(qid="7", pred_relevant_windows=[[1, 2, 0.5]])
  predictions = support.write_lines(tmp_path / "p.jsonl", [row])
  _expect(
    _score(capsys, "qvhighlights", [predictions], [references]),
    {"miou": 50, "missing": 1},
    0,
  )
  support.write_lines(predictions, [row, row])
  flags = f"--predictions={predictions}", f"--references={references}"
  assert "p.jsonl, line 2" in support.refusal(
    capsys, "score", "--benchmark=qvhighlights", *flags
  )
