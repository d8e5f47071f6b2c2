"""Scores for dense captions, in percent: F1, CIDEr, METEOR and SODA_c."""

from collections.abc import Sequence
import dataclasses
import functools
import shutil
from typing import Any

import numpy as np

from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import metrics
from vlm_jax.tasks.distime import spans as spans_lib

Caption = Sequence[tuple[Any, str]]  # Spans and their sentences.

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)


@dataclasses.dataclass(frozen=True)
class Video:
  """One video's predicted and reference events."""

  overlaps: np.ndarray  # [predicted, reference] IoU.
  predicted: Sequence[str]  # Tokenised.
  references: Sequence[str]


def tokenise(sentence: str) -> str:
  """Returns Penn Treebank tokens in lower case, without punctuation."""
  from nltk import tokenize  # Slow to import, and only captions need it.

  words = tokenize.NLTKWordTokenizer().tokenize(sentence.lower())
  return " ".join(w.rstrip(".") for w in words if any(map(str.isalnum, w)))


def compare(predicted: Caption, references: Caption) -> Video:
  guessed, true = (
    np.sort(np.reshape([span[:2] for span, _ in c], (-1, 2))).astype(float)
    for c in (predicted, references)
  )
  both = spans_lib.intersection(guessed[:, None], true)
  # The official constant decides the cases that lie exactly on a threshold.
  union = np.diff(guessed) + np.diff(true).T - both + 1e-8
  return Video(
    both / union,
    *([tokenise(t) for _, t in c] for c in (predicted, references)),
  )


def localisation_f1(overlaps: np.ndarray) -> float:
  if not overlaps.size:
    return 0.0
  precision = np.mean([(overlaps > m).any(axis=1) for m in THRESHOLDS])
  recall = np.mean([(overlaps > m).any(axis=0) for m in THRESHOLDS])
  return float(2 * precision * recall / max(precision + recall, 1e-12))


def _score(scorer: Any, pairs: Sequence[tuple[str, str]]) -> Any:
  return scorer.compute_score(
    {i: [reference] for i, (_, reference) in enumerate(pairs)},
    {i: [predicted] for i, (predicted, _) in enumerate(pairs)},
  )


def text_score(scorer: Any, video: Video) -> float:
  """Scores the sentences of events that overlap, averaged over thresholds."""
  if not video.predicted:
    return 0.0
  scores = []
  for threshold in THRESHOLDS:
    pairs = []
    for index, said in enumerate(video.predicted):
      hits = np.flatnonzero(video.overlaps[index] >= threshold).tolist()
      true = [video.references[i] for i in hits] or [f"zqxjunmatched{index}"]
      pairs += [(said, reference) for reference in true]
    scores.append(_score(scorer, pairs)[0])
  return float(np.mean(scores))


def soda(gains: np.ndarray) -> float:
  """Scores the best matching [predicted, reference] that keeps both orders."""
  best = np.zeros(gains.shape[1] + 1)
  for row in gains:
    best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + row))
  return 2 * float(best[-1]) / max(sum(gains.shape), 1)


def _soda_c(meteor: Any, video: Video) -> float:
  gains = np.zeros_like(video.overlaps)
  if places := np.argwhere(video.overlaps > 0).tolist():
    pairs = [(video.predicted[i], video.references[j]) for i, j in places]
    gains[video.overlaps > 0] = _score(meteor, pairs)[1]
  return soda(gains * video.overlaps)


@functools.cache
def _meteor() -> Any:
  """Starts METEOR 1.5, or returns None on a machine without Java."""
  from pycocoevalcap.meteor import meteor

  if shutil.which("java"):
    return meteor.Meteor()
  progress.say("METEOR and SODA_c are left out: they need Java.")
  return None


def dense_captions(
  predicted: Sequence[Caption],
  references: Sequence[Caption],
  *,
  keep_order: bool = False,
) -> dict[str, float]:
  """Scores each video and averages.

  Args:
    predicted: One caption for each video.
    references: The same videos' true captions.
    keep_order: Whether SODA_c takes events in the order given, as YouCook2's
      scorer does, and not by their starts.
  """
  from pycocoevalcap.cider import cider

  def ordered(caption: Caption) -> Caption:
    return caption if keep_order else sorted(caption, key=lambda e: e[0][0])

  videos = [
    compare(ordered(p), ordered(r))
    for p, r in zip(predicted, references, strict=True)
  ]
  each = {
    "f1": [localisation_f1(video.overlaps) for video in videos],
    # F1 alone does not read the sentences.
    "f1_exact_text": [
      localisation_f1(
        v.overlaps * np.equal.outer(np.array(v.predicted, str), v.references)
      )
      for v in videos
    ],
    "cider": [text_score(cider.Cider(), video) for video in videos],
  }
  if meteor := _meteor():
    bar = progress.bar(videos, "METEOR", unit="video")
    scored = [(text_score(meteor, v), _soda_c(meteor, v)) for v in bar]
    each["meteor"], each["soda_c"] = np.transpose(scored).tolist()
  scores = {name: 100 * float(np.mean(values)) for name, values in each.items()}
  if len(videos) > 1:
    scores["f1_se"] = 100 * metrics.standard_error(
      each["f1"], range(len(videos))
    )
  return scores | {"videos": len(videos)}
