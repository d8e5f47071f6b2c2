"""Index, train and predict, through the command line."""

import itertools
import json
import shutil

import numpy as np
import pytest

from tests import mock_server
from tests import support
import vlm_jax
from vlm_jax import errors
from vlm_jax.data import image
from vlm_jax.tasks.kat import datasets
from vlm_jax.tasks.kat import settings

pytestmark = pytest.mark.usefixtures("one_device")
CONFIG = f"--config={support.ROOT}/configs/kat.py:tiny"
FLAGS = CONFIG, "--config.batch_size=4"


@pytest.fixture
def own(tmp_path):
  """A folder of four questions, saved from a spreadsheet, and its flags."""
  root, rng = tmp_path / "data", np.random.default_rng(0)
  (root / "images").mkdir(parents=True)
  for i in range(4):
    picture = rng.integers(0, 256, (40, 60, 3), np.uint8)
    (root / f"images/{i}.png").write_bytes(image.png(picture))
  for split, numbers in (("train", (0, 1, 2)), ("val", (3,))):
    lines = [f"{i}.png;Thing {i}?;Answer {i}" for i in numbers]
    (root / f"{split}.csv").write_text(
      "\r\n".join(["Image;Question;Answer", *lines]), "utf-8-sig"
    )
  return root, ["--config.data.name=questions", f"--config.data.root={root}"]


@pytest.mark.slow
def test_a_model_keeps_its_index_and_takes_another(own, tmp_path, capsys):
  root, data = own
  out, facts = tmp_path / "run", tmp_path / "facts.csv"
  assert (
    support.run(capsys, *FLAGS, f"--workdir={out}", "--config.num_steps=12")[0]
    == 0
  )
  page = (out / "report.html").read_text()
  assert "What does this shop sell?" in page and page.count("<img") > 2
  picture = root / "images/0.png"
  [result] = vlm_jax.load(out).predict(
    picture, "Who?", output=tmp_path, options=["a", "b"]
  )
  assert ["shop in" in item["description"] for item in result["knowledge"]] == [
    True
  ] * 2
  assert (
    result["choice"] in "ab"
    and image.shape(tmp_path / result["picture"])[1] > 1000
  )

  facts.write_text("label,description\nwren,small bird\n")
  making = "index", *FLAGS, f"--input={facts}"
  assert "other than an index" in support.refusal(
    capsys, *making, f"--output={root}"
  )
  assert (
    support.run(capsys, *making, f"--output={tmp_path / 'i'}")[1][0]["entries"]
    == 1
  )
  overrides = {
    "knowledge.index": tmp_path / "i",
    "predict.ensemble": [out / "model"],
  }
  [result] = vlm_jax.load(out, overrides).predict(picture, "Who?")
  assert [item["label"] for item in result["knowledge"]] == ["wren"]

  # Real data never reads the built-in entries; here, tiny local models guess.
  scored = tmp_path / "scored"
  status, _, said = support.run(
    capsys, "eval", *FLAGS, *data, f"--model={out}", f"--workdir={scored}"
  )
  assert status == 0 and "only implicit knowledge" in said
  read = json.loads((scored / "knowledge.jsonl").read_text())["knowledge"]
  assert ["candidate" in item for item in read] == [True] * 2


def test_an_endpoint_is_paid_once_and_leaves_no_key(
  own, tmp_path, capsys, monkeypatch
):
  root, data = own
  monkeypatch.setenv("VLM_JAX_API_KEY", "hush-hush")
  with mock_server.serve(f"Reply {i}." for i in itertools.count()) as server:
    remote = [
      f"--config.knowledge.endpoint={server.url}",
      "--config.knowledge.endpoint_model=m",
    ]
    flags = [*FLAGS, *data, *remote, "--config.num_steps=1"]
    assert "unused" in support.refusal(capsys, *flags)
    flags += [
      f"--config.model.implicit.{key}=endpoint" for key in ("vlm", "lm")
    ]
    status, _, said = support.run(capsys, *flags, f"--workdir={tmp_path / 'a'}")
    # A caption, a guess from the picture, one from the caption, and its reason.
    assert status == 0 and len(server.requests) == 4 * 4
    prompts = [
      body["messages"][0]["content"][-1]["text"] for *_, body in server.requests
    ]
    few_shot = [prompt for prompt in prompts if "Context:" in prompt]
    assert len(few_shot) == 4
    for i, prompt in enumerate(few_shot):
      assert prompt.count("Thing") == 2 and prompt.count(f"Thing {i}") == 1
      assert "A: Answer" in prompt and f"Answer {i}" not in prompt

    # The model holds its examples, and a copied picture costs nothing.
    picture = shutil.copy(root / "images/3.png", tmp_path / "copy.png")
    shutil.rmtree(root)
    asking = (
      "predict",
      f"--model={tmp_path / 'a'}",
      f"--input={picture}",
      "--query=Thing 3?",
    )
    assert "knowledge.endpoint=URL" in support.refusal(capsys, *asking)
    [result] = support.run(capsys, *asking, *remote)[1]
    assert len(server.requests) == 4 * 4
  assert [item["candidate"][:5] for item in result["knowledge"]] == [
    "reply"
  ] * 2
  stored = b"".join(
    p.read_bytes() for p in (tmp_path / "a").rglob("*") if p.is_file()
  )
  assert b"hush-hush" not in stored and "hush-hush" not in said
  assert server.url not in (tmp_path / "a/model/config.json").read_text()


@pytest.mark.parametrize(
  "name, sizes", [("okvqa", (523, 260)), ("aokvqa", (0, 48))]
)
def test_the_real_samples(name, sizes):
  config = settings.get_config().data
  config.update(name=name, root=str(support.real_data(name)))
  train, val = datasets.load(config, train=bool(sizes[0]))
  assert (len(train), len(val)) == sizes
  assert all(q.image.is_file() and len(q.answers) == 10 for q in train + val)


def test_the_built_in_questions_follow_the_split():
  config = settings.get_config().data
  config.name = "rendered_signs_tiny"
  whole, _ = datasets.load(config, train=True)
  config.split = "holdout"
  kept, held = datasets.load(config, train=True)
  assert held and sorted(kept + held, key=lambda q: q.id) == whole
  assert not {q.image for q in kept} & {q.image for q in held}
  config.split = "test"
  with pytest.raises(errors.UserError, match="tiny has no test split"):
    datasets.load(config, train=False)
