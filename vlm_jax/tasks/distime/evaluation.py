"""Scores a model on the evaluation split, counting each record once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
import dataclasses
import functools
import json
from typing import Any

import numpy as np

from vlm_jax import processes
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import answering
from vlm_jax.tasks.distime import caption_metrics
from vlm_jax.tasks.distime import datasets
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime import records
from vlm_jax.training import protocol

Answered = list[tuple[Any, answering.Answer]]

_PICTURED_VIDEOS = 8
_PICTURED_RECORDS = 6


@dataclasses.dataclass(frozen=True)
class _Part:
  """The result for one kind of record."""

  answered: Answered
  metrics: dict[str, float]
  summary: str
  files: dict[str, str]
  flags: Sequence[str]


def _paired(
  split: records.Split, answer: Callable[..., Iterable[list]], jobs: Sequence
) -> Answered:
  """Runs one job for each video, which gives an answer to each record."""
  answers = processes.spread(answer, jobs)
  bar = progress.bar(answers, "Evaluating", total=len(split), unit="video")
  return [
    pair
    for items, own in zip(split.values(), bar, strict=True)
    for pair in zip(items, own, strict=True)
  ]


def _lines(rows: Iterable[dict]) -> str:
  return "".join(json.dumps(row) + "\n" for row in rows)


def _score(scores: dict[str, float], name: str) -> str:
  error = f" ± {scores[f'{name}_se']:.1f}" if f"{name}_se" in scores else ""
  return f"{scores[name]:.1f}{error}"


def _moments(answerer: answering.Answerer, split: records.Split) -> _Part:
  jobs = [(video, [m.query for m in items]) for video, items in split.items()]
  answered = _paired(split, answerer.ground, jobs)
  scores: dict[str, float] = {}
  summary = []
  if present := [(m, answer) for m, answer in answered if m.spans]:
    references = [m.spans for m, _ in present]
    scores = metrics.retrieval(
      [answer.rounded() for _, answer in present],
      references,
      [m.video for m, _ in present],
    )
    scores["constant_miou"] = metrics.best_constant_miou(
      references, [answer.video.duration for _, answer in present]
    )
    asked = progress.counted(len(present), "query", "queries")
    summary.append(
      f"mIoU is {_score(scores, 'miou')} on {asked}; the best "
      f"constant span scores {scores['constant_miou']:.1f}."
    )
  if absent := [answer.spans[0, 2] for m, answer in answered if not m.spans]:
    scores["absent_rejected"] = 100 * float(np.mean(np.less(absent, 0.5)))
    scores["absent_queries"] = len(absent)
    asked = progress.counted(len(absent), "query", "queries")
    summary.append(
      f"{scores['absent_rejected']:.0f}% of {asked} for absent "
      "events have a confidence under 0.5."
    )
  rows = _lines(
    dict(
      qid=m.id, query=m.query, vid=m.video, pred_relevant_windows=a.rounded()
    )
    for m, a in answered
  )
  flags = [f"--query={answered[0][0].query}"]
  return _Part(
    answered, scores, " ".join(summary), {"predictions.jsonl": rows}, flags
  )


def _captions(
  answerer: answering.Answerer, split: records.Split, keep_order: bool
) -> _Part:
  def caption(videos: list[records.Video]) -> Iterator[list]:
    for video, answer in zip(videos, answerer.caption(videos), strict=True):
      yield [answer] * len(split[video])

  answered = _paired(split, caption, list(split))
  said = [list(zip(a.rounded(), a.sentences, strict=True)) for _, a in answered]
  scores = caption_metrics.dense_captions(
    said,
    [list(zip(e.spans, e.sentences, strict=True)) for e, _ in answered],
    keep_order=keep_order,
  )
  results = {
    events.video: [dict(timestamp=span[:2], sentence=t) for span, t in caption]
    for (events, _), caption in zip(answered, said, strict=True)
  }
  submission = dict(version="VERSION 1.0", results=results, external_data={})
  summary = (
    f"Captions of {progress.counted(len(answered), 'video')} have F1 "
    f"{_score(scores, 'f1')} "
    f"({scores['f1_exact_text']:.1f} with the exact words) and CIDEr "
    f"{scores['cider']:.1f}."
  )
  files = {"predictions.json": json.dumps(submission)}
  return _Part(answered, scores, summary, files, ["--mode=caption"])


def _questions(answerer: answering.Answerer, split: records.Split) -> _Part:
  jobs = [(v, [(q.question, q.options) for q in qs]) for v, qs in split.items()]
  answered = _paired(split, answerer.answer, jobs)
  scores = metrics.grounded_answers(
    [answer.rounded() for _, answer in answered],
    [q.spans for q, _ in answered],
    [answer.choice == q.answer for q, answer in answered],
  )
  spans = {q.id: answer.rounded()[0][:2] for q, answer in answered}
  choices = {
    q.id: dict(prediction=a.choice, answer=q.answer) for q, a in answered
  }
  files = {
    "predictions.json": json.dumps(spans),
    "predictions.answers.json": json.dumps(choices),
  }
  summary = (
    f"Acc@GQA is {scores['acc_gqa']:.1f} and mIoP {scores['miop']:.1f} on "
    f"{progress.counted(len(answered), 'question')}."
  )
  first = answered[0][0]
  flags = ["--mode=answer", f"--query={first.question}"]
  flags += [f"--option={option}" for option in first.options]
  return _Part(answered, scores, summary, files, flags)


def _conversations(answerer: answering.Answerer, split: records.Split) -> _Part:
  """Generates each last turn, and compares its spans in order, and its text."""

  def in_file(c: records.Conversation) -> records.Conversation:
    offset = c.clip[0] if c.clip else 0.0
    turns = records.retimed(c.turns, lambda s: (s[0] + offset, s[1] + offset))
    last = tuple(p for p in turns[-1] if not isinstance(p, str))
    return dataclasses.replace(c, turns=turns, spans=last)

  by_view: dict[Any, list] = {}
  for video, items in split.items():
    for c in items:
      by_view.setdefault(records.View.of(video, c.clip), []).append(in_file(c))
  jobs = [(view, [c.turns[:-1] for c in cs]) for view, cs in by_view.items()]
  answered = _paired(by_view, answerer.reply, jobs)

  def words(turn: records.Turn) -> list[str]:
    return " ".join(p for p in turn if isinstance(p, str)).lower().split()

  same = [words(a.turn) == words(c.turns[-1]) for c, a in answered]
  scores = {
    "reply_exact_text": 100 * float(np.mean(same)),
    "replies": len(same),
  }
  summary = f"{sum(same)} of {len(same)} replies have the exact words."
  if ious := [
    metrics.first_iou(answer.rounded()[index:], [span])
    for c, answer in answered
    for index, span in enumerate(c.spans)
  ]:
    scores["reply_miou"] = 100 * float(np.mean(ious))
    summary += f" Their spans have mIoU {scores['reply_miou']:.1f}."
  rows = _lines(
    dict(video=c.video, text=a.text, spans=a.rounded()) for c, a in answered
  )
  flags = ["--mode=chat", "--query=What happens in this video?"]
  return _Part(
    answered, scores, summary, {"predictions.replies.jsonl": rows}, flags
  )


def _pictures(parts: Sequence[_Part]) -> list[tuple[str, bytes]]:
  from vlm_jax.tasks.distime import pictures  # Matplotlib is slow to import.

  drawn = []
  for part in parts:
    by_video: dict[records.Video, Answered] = {}
    for item, answer in part.answered:
      by_video.setdefault(answer.video, []).append((item, answer))
    for video, pairs in list(by_video.items())[:_PICTURED_VIDEOS]:
      tracks, labels = [], []
      for item, answer in pairs[:_PICTURED_RECORDS]:
        label = getattr(item, "query", getattr(item, "question", answer.text))
        if isinstance(item, records.Events):
          true = zip(item.sentences, item.spans, strict=True)
          tracks += [pictures.Track(text, truth=[span]) for text, span in true]
        truth = () if isinstance(item, records.Events) else item.spans
        tracks += pictures.tracks(label, answer, truth)
        labels.append(label)
      caption = f"{video.path.name}: {'; '.join(labels)}"
      drawn.append((caption, pictures.timeline(video, tracks)))
  return drawn


def evaluate(
  answerer: answering.Answerer, data: datasets.Data
) -> protocol.Evaluation:
  scorers: dict[type, Callable[..., _Part]] = {
    records.Moment: _moments,
    records.Events: functools.partial(_captions, keep_order=data.keep_order),
    records.Question: _questions,
    records.Conversation: _conversations,
  }
  parts = []
  for kind, scorer in scorers.items():
    split = {
      v: [r for r in rs if isinstance(r, kind)] for v, rs in data.val.items()
    }
    if split := {video: items for video, items in split.items() if items}:
      parts.append(scorer(answerer, split))
  first = parts[0]
  return protocol.Evaluation(
    {k: v for part in parts for k, v in part.metrics.items()} | data.counts,
    " ".join(part.summary for part in parts),
    {name: text for part in parts for name, text in part.files.items()},
    functools.partial(_pictures, parts),
    [f"--input={first.answered[0][1].video.path}", *first.flags],
  )
