"""Scores anyone's predictions against a benchmark's annotation file."""

import collections
from collections.abc import Sequence
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import text
from vlm_jax.data import video as video_lib
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import caption_metrics
from vlm_jax.tasks.distime import datasets
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import benchmarks
from vlm_jax.tasks.distime.datasets import checks
from vlm_jax.tasks.distime.datasets import moments

Paths = Sequence[pathlib.Path]

BENCHMARKS = (
  "moments",
  "charades_sta",
  "activitynet_moments",
  "qvhighlights",
  "tacos",
  "activitynet_captions",
  "youcook2",
  "nextgqa",
)


def _video(name: Any) -> str:
  """Returns a video's name without the suffix or "v_" that only some write."""
  name = records.name(name)
  stem, dot, suffix = name.rpartition(".")
  bare = stem if f"{dot}{suffix}".lower() in video_lib.SUFFIXES else name
  return bare.removeprefix("v_")


def _missing(count: int) -> dict[str, float]:
  if count:
    progress.say(f"{count} reference(s) have no prediction and score 0.")
  return {"missing": count} if count else {}


def _unknown(place: str) -> errors.UserError:
  return errors.UserError(
    f"{place}: this matches no reference, or repeats an earlier prediction. "
    "Are the two files of one split?"
  )


def _moments(
  paths: Paths, items: Sequence[records.Moment], by_id: bool
) -> dict:
  """Matches by `qid`, or by video and query where the benchmark has no ids."""
  ids, texts = collections.defaultdict(list), collections.defaultdict(list)
  for index, item in enumerate(items):
    ids[str(item.id)].append(index)
    texts[_video(item.video), item.query].append(index)
  predicted: dict[int, list] = {}
  for place, row in (r for path in paths for r in text.json_records(path)):
    with text.at(place):
      row = moments.lower_keys(row)
      spans = [records.span(span[:2]) for span in row["pred_relevant_windows"]]
      if "query" in row and not (by_id and "qid" in row):
        fits = texts[
          _video(moments.video_name(row)), records.sentence(row["query"])
        ]
      else:
        fits = ids[str(moments.query_id(row["qid"]))]
    if not (free := [index for index in fits if index not in predicted]):
      raise _unknown(place)
    predicted[free[0]] = spans
  if not (scored := [i for i, item in enumerate(items) if item.spans]):
    raise errors.UserError("The references hold no query with a span.")
  return metrics.retrieval(
    [predicted.get(i, []) for i in scored],
    [items[i].spans for i in scored],
    [items[i].video for i in scored],
  ) | _missing(sum(i not in predicted for i in scored))


def _captions(
  paths: Paths, items: Sequence[records.Events], keep_order: bool
) -> dict:
  names = [_video(item.video) for item in items]
  unclaimed, predicted = set(names), {}
  for path in paths:
    content = text.read_json(path)
    content = (
      content.get("results", content) if isinstance(content, dict) else content
    )
    for place, name, events in benchmarks.by_video(path, content):
      with text.at(place):
        if _video(name) not in unclaimed:
          raise _unknown(place)
        unclaimed.remove(_video(name))
        predicted[_video(name)] = [
          (
            records.span(event["timestamp"]),
            records.sentence(event["sentence"]),
          )
          for event in map(moments.lower_keys, events)
        ]
  return caption_metrics.dense_captions(
    [predicted.get(name, []) for name in names],
    [list(zip(item.spans, item.sentences, strict=True)) for item in items],
    keep_order=keep_order,
  ) | _missing(len(unclaimed))


def _questions(predictions: Paths, references: Paths) -> dict:
  """Takes NExT-GQA's files of spans and of answers, in any order."""
  truth: dict[str, Any] = {}
  answers: dict[str, int] = {}
  for path in references:
    if path.suffix.lower() == ".csv":
      answers |= {q.id: q.answer for q in benchmarks.nextgqa_questions(path)}
    else:
      truth |= benchmarks.nextgqa_spans(path)
  if not truth:
    raise errors.UserError(
      "--references must include a gsub_SPLIT.json of spans."
    )
  spans: dict[str, list] = {}
  right: dict[str, bool] = {}
  for path in predictions:
    for place, key, value in benchmarks.by_video(path, text.read_json(path)):
      with text.at(place):
        if key not in truth:  # NExT-QA's descriptive questions have no span.
          continue
        if key in (right if isinstance(value, dict) else spans):
          raise _unknown(place)
        if isinstance(value, dict):
          answer = (
            answers[key] if key in answers else text.number(value["answer"])
          )
          right[key] = text.number(value["prediction"]) == answer
        else:
          spans[key] = [records.span(value)]
  if not spans:
    raise errors.UserError(
      "No predicted span is for a question of the references. Are the files "
      "of one split?"
    )
  if not right:
    progress.say(
      "Acc@GQA is left out: add the answers as another --predictions."
    )
  given = spans.keys() & (right or spans).keys()
  return metrics.grounded_answers(
    [spans.get(key, []) for key in truth],
    list(truth.values()),
    [right.get(key, False) for key in truth] if right else None,
  ) | _missing(len(truth) - len(given))


def score(
  benchmark: str, predictions: Paths, references: Paths
) -> dict[str, float]:
  """Returns the scores that `eval` would write for these predictions."""
  if benchmark == "nextgqa":
    return _questions(predictions, references)
  if len(references) > 1:
    raise errors.UserError(f"{benchmark} takes one --references file.")
  form = datasets.FORMATS[benchmark.replace("net_moments", "net_captions")]
  if not (items := form.read(references[0], "val")):
    raise errors.UserError(f"{references[0]} holds no evaluation examples.")
  for item in items:
    checks.check_record(item)
  if benchmark in ("activitynet_captions", "youcook2"):
    return _captions(predictions, items, form.keep_order)
  by_id = benchmark in ("moments", "qvhighlights")
  return _moments(predictions, records.as_moments(items), by_id)
