"""The accuracies, against the official scorers, and `score`."""

import json

import hypothesis
from hypothesis import strategies as st
import pytest

from tests import support
from vlm_jax.tasks import kat
from vlm_jax.tasks.kat import accuracy

VECTORS = json.loads(
  (support.ROOT / "tests/vectors/vqa_accuracy.json").read_text("utf-8")
)


def test_the_official_cases():
  assert VECTORS["contractions"] == accuracy.CONTRACTIONS
  for case in VECTORS["cases"]:
    said, answers = case["prediction"], case["answers"]
    assert kat.vqa_accuracy(said, answers) == pytest.approx(
      case["official"], abs=1e-6
    ), case
    assert kat.kat_accuracy(said, answers) == pytest.approx(
      case["kat"], abs=1e-6
    ), case
    assert accuracy.normalise(said) == case["norm_official"]
    assert accuracy.normalise_kat(said) == case["norm_kat"]


@hypothesis.given(st.permutations(range(10)), st.integers(0, 9))
def test_accuracy_depends_only_on_the_number_of_matches(order, matches):
  answers = ["Two dogs." if i < matches else f"cat {i}" for i in order]
  assert kat.vqa_accuracy("2 dogs", answers) == pytest.approx(
    min(0.3 * matches, 1)
  )


def test_a_vote_goes_to_the_first_of_equals():
  assert accuracy.vote(["b", "The cat", "cat", "b!"]) == "b"
  assert accuracy.vote(["b", "The cat", "cat"]) == "The cat"


def _score(capsys, benchmark, references, *files):
  flags = [f"--predictions={file}" for file in files]
  return support.run(
    capsys,
    "score",
    f"--benchmark={benchmark}",
    f"--references={references}",
    *flags,
  )


def test_okvqa_submissions_are_scored_and_vote(capsys, tmp_path):
  root = support.real_data("annotations") / "okvqa"
  pica = root / "pica_val2014_results.json"
  [scores] = _score(capsys, "okvqa", root, pica)[1]
  assert scores["questions"] == 976
  assert 38 < scores["vqa_accuracy"] < scores["kat_accuracy"] < 55
  rows = json.loads(pica.read_text())
  wrong = tmp_path / "wrong.json"
  wrong.write_text(json.dumps([row | {"answer": "zzz"} for row in rows]))
  truth = root / "mscoco_val2014_annotations.json"
  assert _score(capsys, "okvqa", truth, wrong, pica, pica)[1] == [scores]
  wrong.write_text(json.dumps(rows[1:]))
  assert "has no answer" in _score(capsys, "okvqa", root, wrong)[2]


def test_aokvqa_skips_difficult_questions_and_normalises_nothing(
  capsys, tmp_path
):
  row = dict(image_id=1, question="q", choices=["x", "y"], correct_choice_idx=1)
  rows = [
    row
    | dict(
      question_id=name,
      direct_answers=["y", "y", *"zzzzzzzz"],
      difficult_direct_answer=name == "c",
    )
    for name in "abc"
  ]
  (tmp_path / "aokvqa_v1p0_val.json").write_text(json.dumps(rows))
  said = {
    n: dict(multiple_choice=m, direct_answer=d)
    for n, m, d in ("ayy", "bxY", "cyz")
  }
  (tmp_path / "p.json").write_text(json.dumps(said))
  [scores] = _score(capsys, "aokvqa", tmp_path, tmp_path / "p.json")[1]
  assert scores["direct_answer"] == pytest.approx(100 / 3)
  assert scores["multiple_choice"] == pytest.approx(200 / 3)
