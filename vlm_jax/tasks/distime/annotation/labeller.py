"""Labels one video: sentences, a span from each grounder, and the best span."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
import zlib

import numpy as np

from vlm_jax import errors
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import search
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import similarity
from vlm_jax.tasks.distime.annotation import captioners
from vlm_jax.tasks.distime.annotation import changes

# Maps a video's path and sentences to one (start, end) in seconds for each.
Grounder = Callable[[Any, Sequence[str]], Sequence[Sequence[float]]]

_LONGEST_EVENT = 20.0  # Seconds that one caption describes.
_LEVEL = 0.6
# For the change points' span: frames are too sparse to show that it is exact.
_CUT_BONUS = 1.0
_PAPER = prompts.WORDINGS["paper"]
_TEMPLATES = (
  (_PAPER.ground, records.STAMP.join(_PAPER.found)),
  (
    "When does this happen in the video: '{}'?",
    f"It happens at {records.STAMP}.",
  ),
  ("Find the moment that matches '{}'.", f"That moment is {records.STAMP}."),
  ("Which part of the video shows '{}'?", f"The part at {records.STAMP}."),
  ("Give the start and end of the event '{}'.", f"{records.STAMP}."),
)


def of_predictor(predictor: Any) -> Grounder:
  """Returns the grounder that takes a loaded model's best span."""
  return lambda path, sentences: [
    result["spans"][0][:2] for result in predictor.predict(path, sentences)
  ]


def _gains(relevance: np.ndarray) -> np.ndarray:
  """Returns what each frame adds to a span's score, for each sentence [Q, N].

  The mean similarity inside, which the paper uses, is best for a single frame.
  """
  # A frame that suits all of a video's sentences says little about one.
  shared = relevance.mean(axis=0) * (1 - 1 / len(relevance))
  return similarity.standing_out(relevance - shared, _LEVEL)


def _conversation(sentence: str) -> list[dict[str, str]]:
  question, answer = _TEMPLATES[zlib.crc32(sentence.encode()) % len(_TEMPLATES)]
  # In this layout the markers are plain text, so a sentence must not hold one.
  for marker in (records.STAMP, "<video>"):
    sentence = sentence.replace(marker, f"[{marker[1:-1]}]")
  return [
    {"from": "human", "value": f"<video>\n{question.format(sentence)}"},
    {"from": "gpt", "value": answer},
  ]


class Labeller:
  """The pipeline's models. SigLIP grounds in two ways, and also scores."""

  def __init__(
    self,
    captioner: captioners.Captioner,
    grounders: Mapping[str, Grounder] | None = None,
    scorer: str = settings.SIGLIP,
  ) -> None:
    """`grounders` join the built-in "change_points" and "similarity"."""
    self._captioner, self._grounders = captioner, dict(grounders or {})
    self._config = settings.get_config()
    self._config.model.kind = "similarity"
    self._siglip = similarity.Grounder(self._config, scorer)
    self._search = search.Search(self._config, self._siglip, self._siglip)

  def _propose(self, timeline: changes.Timeline) -> list[str]:
    sentences = []
    said = self._captioner(timeline.segments(_LONGEST_EVENT))
    for sentence in dict.fromkeys(said):
      if sentence and self._siglip.encoder.fits(sentence):
        sentences.append(sentence)
      else:
        progress.say(
          f"{timeline.video.path}: a caption is empty or too long to score, "
          "and gives no label."
        )
    return sentences

  def __call__(
    self, video: records.Video, sentences: Sequence[str] | None = None
  ) -> list[dict[str, Any]]:
    """Returns a row for each event; the captioner finds them unless given."""
    views = search.scan_views(self._config, video)
    frames = np.concatenate(list(self._siglip.frames(views)))
    timeline = changes.timeline(video, frames)
    sentences = self._propose(timeline) if sentences is None else sentences
    if not sentences:
      return []
    gains = _gains(self._siglip.relevance(frames, sentences))
    proposals: dict[str, Any] = {
      "change_points": [timeline.best_run(row) for row in gains],
      "similarity": [
        f.spans[0, :2] for f in next(self._search([(video, sentences)]))
      ],
    }
    for name, grounder in self._grounders.items():
      spans = np.asarray(grounder(video.path, sentences), float)
      if spans.shape != (len(sentences), 2) or not (np.diff(spans) >= 0).all():
        raise errors.UserError(
          f"The grounder {name!r} must give one ordered (start, end) for each "
          f"sentence of {video.path}."
        )
      proposals[name] = spans
    offered = np.stack(list(proposals.values()), axis=1)
    offered = np.clip(offered, 0, video.duration).round(3)
    rows = []
    for sentence, row, spans in zip(sentences, gains, offered, strict=True):
      scores = timeline.total(row, spans)
      scores[0] += _CUT_BONUS
      best = int(np.argmax(scores))
      rows.append(
        dict(
          query=sentence,
          tgt=spans[best].tolist(),
          conversations=_conversation(sentence),
          labels="model-labelled",
          grounder=list(proposals)[best],
          score=round(float(scores[best]), 4),
          proposals=dict(zip(proposals, spans.tolist(), strict=True)),
        )
      )
    return rows
