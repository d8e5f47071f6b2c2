"""The commands as a user runs them, on the tiny model."""

import json
import pathlib
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
import transformers

from tests import support
import vlm_jax
from vlm_jax import configuration
from vlm_jax import loading
from vlm_jax.backbones import weights
from vlm_jax.tasks.distime import caption_metrics
from vlm_jax.tasks.distime import scoring
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import spans

pytestmark = pytest.mark.usefixtures("one_device")
CONFIG = f"--config={support.TINY}"
MARKUP = "<script>a & b</script> $x^$ --> <end_of_utterance>"

# Runs the command line where neither PyTorch nor TensorFlow can be imported.
_BARE = """
import importlib.machinery, sys
finder = importlib.machinery.PathFinder
find, hidden = finder.find_spec, ("torch", "tensorflow")
finder.find_spec = lambda n, *rest: None if n in hidden else find(n, *rest)
from vlm_jax import main
sys.exit(main.main())
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
  folder = tmp_path_factory.mktemp("elsewhere")
  flags = ["--config=configs/distime.py:tiny", "--config.dtype=float32"]
  done = subprocess.run(
    [sys.executable, "-c", _BARE, *flags],
    cwd=folder,
    capture_output=True,
    text=True,
  )
  assert done.returncode == 0, done.stderr
  return folder / "runs/distime_tiny", json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
  path = tmp_path_factory.mktemp("clip") / "a <b>.mp4"
  return support.render(
    path, 100, ("a red circle", 20, 50), ("a blue square", 60, 90)
  )


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
  monkeypatch.setattr(caption_metrics, "_meteor", lambda: None)


def test_training_beats_the_constant_span_and_reports(trained):
  folder, scores, messages = trained
  assert scores["miou"] > scores["constant_miou"] + 4 * scores["miou_se"]
  assert json.loads((folder / "metrics.json").read_text()) == scores
  assert "best constant span" in messages and "predict --model=" in messages
  assert len(list(folder.glob("checkpoints/*"))) > 1
  assert (folder / "report.html").read_text().count("data:image/png") == 9
  [events] = folder.glob("tensorboard/events*")
  for name in (b"examples_per_second", b"input_wait", b"flops_utilisation"):
    assert name in events.read_bytes()


def test_eval_of_the_exported_model_repeats_the_scores(
  trained, tmp_path, capsys
):
  folder, scores, _ = trained
  flags = (
    f"--model={folder / 'model'}",
    f"--workdir={tmp_path}",
    "--config.dtype=float32",
  )
  _, [again], _ = support.run(capsys, "eval", CONFIG, *flags)
  assert again == pytest.approx(scores, abs=0.05)


def test_predict_and_its_files(trained, clip, tmp_path, capsys):
  queries = ["a red circle", "a blue square", MARKUP]
  flags = [f"--model={trained[0]}", f"--input={clip}", f"--output={tmp_path}"]
  _, results, _ = support.run(
    capsys, "predict", *flags, *(f"--query={q}" for q in queries)
  )
  assert [(r["input"], r["query"]) for r in results] == [
    (str(clip), q) for q in queries
  ]
  for result, truth in zip(results, [(2, 5), (6, 9)], strict=False):
    start, end, _ = result["spans"][0]
    assert spans.iou((start, end), truth) > 0.4
    assert result["text"] == f"{start:.1f} - {end:.1f} s"
  subtitles = pathlib.Path(results[0]["subtitles"]).read_text()
  assert (
    subtitles.startswith("WEBVTT\n\n00:00:0") and "&lt;script&gt;" in subtitles
  )
  assert subtitles.count("-->") == subtitles.count("\n\n")
  assert (
    pathlib.Path(results[0]["timeline"]).read_bytes().startswith(b"\x89PNG")
  )
  library = vlm_jax.load(trained[0] / "model").predict(clip, queries)
  assert [r["spans"] for r in library] == [r["spans"] for r in results]


@pytest.mark.slow
def test_merged_weights_give_transformers_our_logits(trained, tmp_path, capsys):
  model = trained[0] / "model"
  support.run(
    capsys, "merge", f"--model={model}", f"--output={tmp_path / 'out'}"
  )
  theirs = transformers.AutoModelForImageTextToText.from_pretrained(
    tmp_path / "out"
  )
  task = loading.setup(None, str(model), {}).task
  variables = {
    "params": weights.unflatten(weights.within("backbone/", task.init()))
  }
  tokens = np.arange(20, 40)
  ours = jax.jit(task.model.backbone.apply)(
    variables, tokens, np.zeros((1, 64, 64, 3)), -1
  )
  with torch.no_grad():
    assert (
      support.relative_error(ours, theirs(torch.tensor(tokens)[None]).logits[0])
      < 1e-4
    )
  assert "not empty" in support.refusal(
    capsys, "merge", f"--model={model}", f"--output={model}"
  )


@pytest.mark.slow
def test_every_kind_of_record_trains_and_is_scored(clip, tmp_path, capsys):
  """A model that has memorised one video shows that each task is wired up."""
  shutil.copy(clip, tmp_path / "7.mp4")

  def talk(span, answer):
    turns = [("human", "<video>\nAt <TIME_STAMP>?"), ("gpt", answer)]
    turns = [{"from": who, "value": said} for who, said in turns]
    return dict(video="7.mp4", tgt=span, conversations=turns)

  rows = [
    dict(vid="7", query="red", relevant_windows=[[2, 5]]),
    dict(vid="7", query="<b>", relevant_windows=[[6, 9]]),
    talk([2, 5], "red"),
    talk([6, 9], "blue"),
  ]
  own = support.write_lines(tmp_path / "own.jsonl", rows)
  table = "video_id,question,answer,qid,a0,a1,a2,a3,a4\n"
  table += "7,a?,w,0,t,u,v,w,x\n7,b?,u,1,t,u,v,w,x\n"
  (tmp_path / "val.csv").write_text(table)
  location = {"7": {"location": {"0": [[2, 5]], "1": [[6, 9]]}}}
  support.write_lines(tmp_path / "gsub_val.json", [location])
  questions = dict(name="nextgqa", root=str(tmp_path), train_file="val.csv")
  data = [CONFIG, f"--config.data.root={tmp_path}"]
  _, [scores], _ = support.run(
    capsys,
    *data,
    f"--workdir={tmp_path / 'run'}",
    "--config.data.name=moments",
    f"--config.data.train_file={own}",
    f"--config.data.val_file={own}",
    "--config.data.tasks=ground,caption",
    f"--config.data.mixture={[questions]}",
    "--config.data.remix=0",
    "--config.dtype=float32",
    "--config.model.train_vocabulary",
    "--config.num_steps=300",
    "--config.batch_size=2",
    "--config.eval_before=False",
  )
  assert (
    min(scores[k] for k in ("miou", "f1_exact_text", "reply_exact_text")) > 70
  )
  assert scores["videos_also_in_training"] == 1
  assert "<b>" not in (tmp_path / "run/report.html").read_text()
  scored = scoring.score("moments", [tmp_path / "run/predictions.jsonl"], [own])
  assert scored["miou"] == scores["miou"]

  model = f"--model={tmp_path / 'run/model'}"
  flags = "--config.data.name=nextgqa", f"--workdir={tmp_path / 'qa'}"
  _, [scores], _ = support.run(capsys, "eval", model, *data, *flags)
  files = sorted((tmp_path / "qa").glob("predictions*"))
  assert scores["acc_gqa"] == 100
  assert (
    scoring.score("nextgqa", files, [tmp_path / "gsub_val.json"]).items()
    <= scores.items()
  )

  def predict(*flags):
    return support.run(capsys, "predict", model, f"--input={clip}", *flags)[1][
      0
    ]

  assert predict("--mode=caption")["sentences"] == ["red", "<b>"]
  assert (
    predict("--mode=chat", "--query=At {span}?", "--span=0:06-9")["text"]
    == "blue"
  )
  assert (
    predict("--mode=answer", "--query=a?", *(f"--option={o}" for o in "tuvwx"))[
      "answer"
    ]
    == 3
  )
  reply = vlm_jax.load(tmp_path / "run").chat(clip, [["At ", (2, 5), "?"]])
  assert reply == dict(text="red", spans=[], turn=["red"])


@pytest.mark.slow
@pytest.mark.parametrize(
  "switch, absent",
  [("direct=True", "time_decoder"), ("evidence=False", "evidence")],
)
def test_ablations_train_without_what_they_remove(
  switch, absent, tmp_path, capsys
):
  flags = (
    f"--config.model.{switch}",
    "--config.num_steps=2",
    "--config.dtype=bfloat16",
    "--config.data.tasks=ground,caption",
    "--config.predict.max_new_tokens=4",
    "--config.eval_before=False",
  )
  _, [scores], _ = support.run(capsys, CONFIG, f"--workdir={tmp_path}", *flags)
  stored = weights.open_checkpoint([tmp_path / "model/weights.safetensors"])
  assert (scores["queries"], scores["videos"]) == (27, 8)
  assert not any(absent in name for name in stored)


@pytest.mark.parametrize(
  "flags, message",
  [
    (
      [CONFIG, "--config.model.evidense=False"],
      "Did you mean 'model.evidence'",
    ),
    ([CONFIG, "--config.batch_size=many"], "batch_size takes"),
    ([CONFIG, "--config.model.frame_size=50"], "multiple of 16"),
    ([CONFIG, "--config.mesh.fsdp=3"], "does not fit"),
    ([CONFIG, "--config.data.root=."], "--config.data.name=moments"),
    ([CONFIG, "--config.data.name=moments"], "data.root"),
    ([CONFIG + "x"], "no variant 'tinyx'"),
    (["--config=absent.py"], "no config file"),
    (["predict", CONFIG, "--input=absent.mp4", "--query=a"], "absent.mp4"),
    (
      ["predict", CONFIG, f"--input={__file__}", "--query=a"],
      "commands_test.py",
    ),
    (["predict", CONFIG, f"--input={__file__}", "--query= "], "empty"),
    (["predict", CONFIG, f"--input={__file__}"], "needs a --query"),
    (["predict", "--model=.", f"--input={__file__}"], "not a model"),
  ],
)
def test_a_mistake_gets_one_message(
  flags, message, tmp_path, capsys, monkeypatch
):
  monkeypatch.chdir(tmp_path)
  assert message in support.refusal(capsys, *flags)
  assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
  "variant", ["caption", "zero_shot", *scoring.BENCHMARKS[1:]]
)
def test_variants_are_valid(variant):
  config = configuration.read(f"configs/distime.py:{variant}")
  configuration.check(config)
  settings.check(config)
  assert config.model.evidence == (variant not in scoring.BENCHMARKS)
