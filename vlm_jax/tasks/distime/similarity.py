"""A grounder that needs no training: each frame's similarity to the query."""

from collections.abc import Iterable, Iterator, Sequence
import functools
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections
import numpy as np

from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import weights
from vlm_jax.data import frame_features
from vlm_jax.layers import precision
from vlm_jax.tasks.distime import evidence
from vlm_jax.tasks.distime import grounding
from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling

# SigLIP's log-odds are of being the one right caption among thousands. These
# turn them into log-odds that a frame shows the event.
_LOGIT_OFFSET = 3.5
_LOGIT_SCALE = 0.6
_LEVEL = 0.4
_CUT_WEIGHT = 4.0


def standing_out(relevance: Any, level: float) -> Any:
  """Centres [..., T] this far up the way from the mean to the best frame."""
  mean = relevance.mean(-1, keepdims=True)
  return relevance - mean - level * (relevance.max(-1, keepdims=True) - mean)


def read(
  relevance: jax.Array, frames: jax.Array, num_anchors: int
) -> ranking.Reading:
  """Reads spans from log-odds [Q, T] and the frames' features [T, D]."""
  cuts = _CUT_WEIGHT * evidence.cuts(frames, num_anchors)
  joint = evidence.span_logits(
    standing_out(relevance, _LEVEL), jnp.stack([cuts, cuts])
  )
  return ranking.from_evidence(relevance, joint)


class Grounder:
  """Grounds with a SigLIP model, which is fetched at its first use."""

  def __init__(self, config: ml_collections.ConfigDict, source: str) -> None:
    self._config, self._source = config, source
    self._dtype = precision.resolve(config.dtype)

    def summarise(relevance: jax.Array, frames: jax.Array) -> Any:
      reading = read(relevance, frames, config.model.num_anchors)
      summary = grounding.summarise(reading, config.predict.max_spans)
      return jax.tree.map(lambda x: x[0], summary)

    self._summarise = jax.jit(summarise)

  @functools.cached_property
  def encoder(self) -> dual_encoder.DualEncoder:
    backbone = dual_encoder.fetch(self._source, ["siglip"])
    return dual_encoder.DualEncoder(backbone, self._dtype)

  @functools.cached_property
  def _features(self) -> frame_features.FrameFeatures:
    vision = self.encoder.config.vision
    return frame_features.FrameFeatures(
      self.encoder.embed_images,
      weights.within("image/", self.encoder.params),
      size=vision.image_size,
      settings=(vision, self._dtype),
      cached=self._config.data.cache_features,
    )

  def frames(self, views: Sequence[records.View]) -> Iterator[np.ndarray]:
    """Yields the unit vectors [T, D] of each view of one video."""
    count = self._config.model.num_frames
    times = [sampling.frame_times(view, count) for view in views]
    return self._features(views[0].video.path, times)

  def relevance(self, frames: np.ndarray, queries: Sequence[str]) -> np.ndarray:
    """Returns the log-odds [Q, T] that each frame shows each query."""
    encoder = self.encoder
    logits = (
      encoder.embed_texts(queries) @ frames.T * encoder.scale + encoder.bias
    )
    return (logits + _LOGIT_OFFSET) * _LOGIT_SCALE

  def ground(
    self, requests: Iterable[grounding.Request]
  ) -> Iterator[list[grounding.Found]]:
    for views, queries in requests:
      self.encoder.embed_texts(queries)  # Refuses a long one before any frame.
      for view, frames in zip(views, self.frames(views), strict=True):
        # One query at a time, so that one program serves any number.
        each = [
          self._summarise(r[None], frames)
          for r in self.relevance(frames, queries)
        ]
        yield [
          grounding.found(view, summary) for summary in jax.device_get(each)
        ]
