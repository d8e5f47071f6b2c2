"""Packing changes no result, and the stream is true to the data."""

import collections

import hypothesis
from hypothesis import strategies as st
import jax
import numpy as np
import pytest

from tests import support
from vlm_jax.data import pipeline
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import remix
from vlm_jax.tasks.distime import rows

QUERIES = ["a red circle", "a red", "a red circle", "something else entirely"]


@pytest.fixture(scope="module")
def tiny():
  task = support.setup(predict__max_new_tokens=6).task
  return task, support.jittered(task.init())


@pytest.fixture(scope="module")
def view(tmp_path_factory):
  path = tmp_path_factory.mktemp("clip") / "a.mp4"
  support.render(path, 60, ("a red circle", 10, 30))
  return records.View.whole(records.Video.open(path))


def test_shared_prefix_grounds_as_each_query_alone(tiny, view):
  engine = tiny[0].engine(tiny[1])
  [together] = engine.ground([([view], QUERIES * 9)])  # More than one row.
  alone = list(engine.ground([([view], [query]) for query in QUERIES]))
  for [one], other in zip(alone * 9, together, strict=True):
    np.testing.assert_allclose(other.relevance, one.relevance, atol=1e-4)
    np.testing.assert_allclose(other.spans[0], one.spans[0], atol=1e-3)
  assert np.abs(together[0].relevance - together[3].relevance).max() > 1e-3


def test_shared_prefix_generates_as_each_prompt_alone(tiny, view):
  task, params = tiny
  # Makes time tokens common, so that re-encoding is part of the comparison.
  engine = task.engine(params | {"added_head": params["added_head"] * -8})
  turns = [(q, (0.1, 0.1 * i + 0.2), "?") for i, q in enumerate(QUERIES)]
  dialogues = [task.prompter.dialogue([turn]) for turn in turns]
  [together] = engine.generate([([view], dialogues)])
  alone = engine.generate([([view], [dialogue]) for dialogue in dialogues])
  for [one], other in zip(alone, together, strict=True):
    assert one.texts == other.texts
    np.testing.assert_allclose(one.spans, other.spans, atol=1e-3)
  assert any(len(reply.spans) for reply in together)


def test_packed_loss_is_the_mean_of_each_dialogue_alone(tiny):
  task, params = tiny
  prompter = task.prompter
  dialogues = [
    prompter.moment("a cat", (0.1, 0.4), [(0.1, 0.4), (0.7, 0.8)]),
    prompter.absent("a dog"),
    prompter.captions([((0.5, 0.9), "It runs."), ((0.0, 0.2), "It sits")]),
    prompter.dialogue(
      [("At ", (0.2, 0.3), "?"), ("No.",), ("When?",), ((0.6, 0.7),)]
    ),
  ]
  visual = np.random.default_rng(0).standard_normal((16, 4, 64), np.float32)
  times = (np.arange(16) + 0.5) / 16

  @jax.jit
  def run(batch):
    return jax.value_and_grad(lambda p: task.loss(p, batch, None).total)(params)

  def batch(groups):
    size = rows.Size(320, 48, 8)
    return pipeline.stack(
      task.packer.example(g, visual, times, size) for g in groups
    )

  packed, apart = run(batch([dialogues])), run(batch([[d] for d in dialogues]))
  for a, b in zip(jax.tree.leaves(packed), jax.tree.leaves(apart), strict=True):
    np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-5)

  inputs, targets = batch([dialogues[3:]])
  np.testing.assert_allclose(inputs.stamps[0, :2], [(0.2, 0.3), (0.6, 0.7)])
  # The user's span is encoded, and only the assistant's is supervised.
  np.testing.assert_allclose(
    targets.bounds[targets.span_weights > 0], [(0.6, 0.7)]
  )


def test_paper_prompt_is_exact():
  prompter = support.setup(model__prompts="paper").task.prompter
  assert prompter.texts(
    prompter.moment("a {cat}", (0, 1), [(0, 1)]).tokens
  ) == [
    "\nGive you a textual query: 'a {cat}'. When does the described content "
    "occur in the video? Please return the timestamp in seconds.\n"
    "Assistant: The event is depicted at ",
    ".",
  ]
  caption = prompter.captions([((0.5, 1), "b."), ((0, 0.5), "a")])
  assert prompter.sentences(prompter.texts(caption.tokens)) == ["a.", "b."]


def test_features_are_cached_by_file_and_weights(tiny, tmp_path, monkeypatch):
  path = support.render(tmp_path / "a.mp4", 20, ("a red circle", 0, 20))

  def features(params):
    return next(support.setup().task.features(params)(path, [[0.5, 1.0]]))

  params = tiny[1]
  first = features(params)
  with monkeypatch.context() as patch:
    patch.setattr(video_lib, "iter_frames", lambda *_: iter(()))
    np.testing.assert_array_equal(features(params), first)
  key = "backbone/vision/connector_0/weight"
  np.testing.assert_allclose(
    features(params | {key: params[key] * 2}), first * 2, 1e-5
  )
  support.render(path, 20, ("a blue square", 0, 20))
  assert not np.allclose(features(params), first)


@hypothesis.given(st.integers(0, 9999), st.integers(1, remix.MAX_PIECES))
def test_remixed_spans_hold_exactly_the_frames_of_their_event(seed, pieces):
  rng = np.random.default_rng(seed)
  times, clips = (np.arange(16) + 0.5) / 16, []
  for index in range(pieces):
    start, end = np.sort(rng.random(2))
    visual = np.where((start <= times) & (times <= end), index, -1)
    clips.append(remix.Clip(visual, times, {str(index): [(start, end)]}))
  mixed = remix.remix(clips, rng)
  assert len(mixed.visual) == 16
  for name, spans in mixed.events.items():
    inside = [any(s <= t <= e for s, e in spans) for t in mixed.times]
    assert inside == (mixed.visual == int(name)).tolist()


def test_an_epoch_holds_every_query_once_and_follows_the_weights(
  tiny, tmp_path
):
  support.render(tmp_path / "a.mp4", 50)
  spans = [[0.1 * i, 9] for i in range(11)]  # All overrun the 5 seconds.
  main = [
    dict(vid="a", query="q" * (1 + 3 * i), relevant_windows=[s])
    for i, s in enumerate(spans)
  ]
  turns = [
    {"from": "human", "value": "<video>\nWhen?"},
    {"from": "gpt", "value": "<TIME_STAMP>"},
  ]
  extra = support.write_lines(
    tmp_path / "extra.jsonl",
    [dict(video="a.mp4", tgt=[1, 1.5], clip=[2, 4], conversations=turns)],
  )
  for name in ("train", "val"):
    support.write_lines(tmp_path / f"{name}.jsonl", main)
  task = support.setup(
    data__name="moments",
    data__root=tmp_path,
    data__remix=0,
    data__mixture=[dict(root=str(extra), weight=3)],
  ).task
  task.read(train=True)
  examples = task.examples(tiny[1])
  seen = collections.Counter()
  for index in range(10 * examples.per_epoch):
    _, targets = examples.dataset[index]["inputs"]
    bounds = targets.bounds[targets.span_weights > 0].astype(float)
    seen.update(map(tuple, bounds.round(3).tolist()))
  expected = {(round(start / 5, 3), 1.0): 10 for start, _ in spans}
  assert seen == expected | {(0.5, 0.75): 30}
