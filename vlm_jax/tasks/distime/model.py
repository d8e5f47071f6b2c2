"""A video language model with time tokens."""

import dataclasses
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax.backbones import generation
from vlm_jax.layers import matmul
from vlm_jax.tasks.distime import evidence
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import time_modules


@dataclasses.dataclass(frozen=True)
class Config:
  """What DisTime adds to a backbone of this width and vocabulary."""

  width: int
  vocab_size: int  # `<TIME_STAMP>` and `<FRAME_TIME_REF>` take the next ids.
  num_anchors: int = 33
  sigma: float = 1.0
  evidence: bool = True
  direct: bool = False
  reencode: bool = True


def _take(x: jax.Array, indices: jax.Array) -> jax.Array:
  """Gathers [B, N, D] from [B, L, D]."""
  return jnp.take_along_axis(x, indices[..., None], axis=1, mode="clip")


class DisTime(nn.Module):
  """Reads and writes spans of time as single tokens."""

  config: Config
  backbone: Any  # A `video_llm.VideoLLM`.

  def setup(self) -> None:
    config = self.config
    shape = (2, config.width)
    self.added_embedding = self.param(
      "added_embedding", nn.initializers.normal(0.02), shape
    )
    self.added_head = self.param("added_head", nn.initializers.zeros, shape)
    self.time_encoder = time_modules.TimeEncoder(
      config.width, config.num_anchors, config.sigma
    )
    if config.direct:
      self.time_regressor = time_modules.TimeRegressor()
    else:
      self.time_decoder = time_modules.TimeDecoder(config.num_anchors)
    if config.evidence:
      self.evidence = evidence.Evidence()

  def _lookup(self, tokens: jax.Array) -> jax.Array:
    size = self.config.vocab_size
    return jnp.where(
      (tokens < size)[..., None],
      self.backbone.decoder.embed(jnp.clip(tokens, 0, size - 1)),
      jnp.asarray(self.added_embedding)[jnp.clip(tokens - size, 0, 1)],
    )

  def embed(self, inputs: rows.Inputs) -> jax.Array:
    """Returns [B, L, D], with frames and times in their placeholders."""
    tokens, stamp = inputs.tokens, self.config.vocab_size

    def fill(x: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
      taken = _take(values, jnp.cumsum(places, axis=1) - 1)
      return jnp.where(places[..., None], taken, x)

    x = self._lookup(tokens)
    visual = inputs.visual.reshape(len(x), -1, x.shape[-1])
    x = fill(x, tokens == prompts.VISUAL, visual.astype(jnp.float32))
    points = jnp.stack([inputs.frame_times] * 2, -1)
    x = fill(x, tokens == stamp + 1, self.time_encoder(points))
    if self.config.reencode:
      x = fill(x, tokens == stamp, self.time_encoder(inputs.stamps))
    if self.backbone.config.connector.end_token:
      is_end = (tokens == prompts.VIDEO_END)[..., None]
      x = jnp.where(is_end, self.backbone.video_end, x)
    return x

  def _run(self, inputs: rows.Inputs, caches: Any = None) -> tuple:
    mask = generation.stream_mask(inputs.streams)
    return self.backbone.decoder(
      self.embed(inputs), mask, inputs.positions, caches
    )

  def _logits(self, hidden: jax.Array) -> jax.Array:
    added = matmul.project(hidden, self.added_head, jnp.float32)
    return jnp.concatenate([self.backbone.decoder.logits(hidden), added], -1)

  def _read(self, hidden: jax.Array, visual: jax.Array) -> ranking.Reading:
    if self.config.direct:
      return ranking.Reading(self.time_regressor(hidden))
    spans = self.time_decoder(hidden)
    if not self.config.evidence:
      return ranking.Reading(spans.bounds, spans.logits)
    frames = visual.astype(jnp.float32).mean(axis=2)
    return ranking.from_evidence(*self.evidence(hidden, frames, spans.logits))

  def __call__(
    self, inputs: rows.Inputs, label_at: jax.Array
  ) -> tuple[jax.Array, ranking.Reading]:
    """Returns logits [B, N, V] at `label_at`, and the spans at `read_at`."""
    hidden, _ = self._run(inputs)
    reading = self._read(_take(hidden, inputs.read_at), inputs.visual)
    return self._logits(_take(hidden, label_at)), reading

  def ground(self, inputs: rows.Inputs) -> ranking.Reading:
    """Reads a span at the end of each prompt, in one forward pass."""
    hidden, _ = self._run(inputs)
    return self._read(_take(hidden, inputs.read_at), inputs.visual)

  def next_logits(self, inputs: rows.Inputs) -> jax.Array:
    """Scores the token [B, R, V] that follows each prompt."""
    return self._logits(_take(self._run(inputs)[0], inputs.read_at))

  def create(self, inputs: rows.Inputs, frames: jax.Array) -> None:
    """Touches every parameter, for `init`."""
    self.backbone.vision(frames)
    self(inputs, inputs.read_at)


def generate(
  model: DisTime,
  variables: Any,
  inputs: rows.Inputs,
  *,
  stop_token: int,
  max_steps: int,
) -> generation.Generated:
  """Continues each prompt greedily, decoding and re-encoding time tokens.

  Returns:
    The tokens. `extras` [B, Q, max_steps, 3] holds an ordered start, an end and
    a confidence, which have a meaning wherever the token is `<TIME_STAMP>`.
  """
  config = model.config

  def call(method: Any, *args: Any) -> Any:
    return model.apply(variables, *args, method=method)

  def prefill(self: DisTime) -> tuple:
    batch, length = inputs.tokens.shape
    slots = length + inputs.read_at.shape[1] * max_steps
    return self._run(inputs, self.backbone.decoder.empty_caches(batch, slots))

  def choose(self: DisTime, hidden: jax.Array) -> generation.Choice:
    tokens = jnp.argmax(self._logits(hidden), -1)
    reading = self._read(hidden, inputs.visual)
    best = ranking.rank(reading, 1)[..., 0, :]
    embeddings = self._lookup(tokens)
    if config.reencode:
      # The paper feeds its means back as they are, even when reversed.
      bounds = best[..., :2] if config.evidence else reading.bounds
      is_stamp = (tokens == config.vocab_size)[..., None]
      embeddings = jnp.where(is_stamp, self.time_encoder(bounds), embeddings)
    return generation.Choice(tokens, embeddings, best)

  hidden, caches = call(prefill)
  return generation.generate(
    lambda hidden, _: call(choose, hidden),
    lambda *args: call(lambda self: self.backbone.decoder(*args)),
    _take(hidden, inputs.read_at),
    caches,
    inputs.streams,
    stop_token=stop_token,
    max_steps=max_steps,
  )
