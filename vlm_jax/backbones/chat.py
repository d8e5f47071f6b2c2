"""Asks a pretrained vision-language model about pictures."""

from collections.abc import Iterable, Sequence
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax import sharding
from vlm_jax.backbones import generation
from vlm_jax.backbones import pretrained
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights
from vlm_jax.data import pipeline

_PICTURE = -1  # Stands for a visual token among ids.


def _reply(
  model: video_llm.VideoLLM,
  stop: int,
  max_steps: int,
  variables: Any,
  inputs: tuple[jax.Array, jax.Array, jax.Array],
) -> generation.Generated:
  """Continues the prompts that `Chat._collate` lays out."""
  seen, rows, ends = inputs
  tokens, streams, positions = jnp.unstack(rows, axis=-1)
  batch, count = ends.shape

  def call(method: Any, *args: Any) -> Any:
    return model.apply(variables, *args, method=method)

  def prefill(self: video_llm.VideoLLM) -> tuple:
    words = self.decoder.embed(tokens[:, seen.shape[1] :])
    x = jnp.concatenate([seen, words], 1)
    caches = self.decoder.empty_caches(batch, x.shape[1] + count * max_steps)
    return self.decoder(x, generation.stream_mask(streams), positions, caches)

  def choose(self: video_llm.VideoLLM, hidden: jax.Array) -> generation.Choice:
    best = jnp.argmax(self.decoder.logits(hidden), -1)
    return generation.Choice(best, self.decoder.embed(best))

  hidden, caches = call(prefill)
  return generation.generate(
    lambda hidden, _: call(choose, hidden),
    lambda *args: call(lambda self: self.decoder(*args)),
    jnp.take_along_axis(hidden, ends[..., None], 1),
    caches,
    streams,
    stop_token=stop,
    max_steps=max_steps,
  )


class Chat:
  """Answers greedily. The prompts about a picture share one pass over it."""

  def __init__(self, source: str, dtype: str, max_steps: int) -> None:
    backbone = pretrained.fetch(source)
    self._config, self._tokenizer = backbone.config, backbone.tokenizer
    self.side = self._config.vision.image_size
    model = video_llm.VideoLLM(self._config, dtype=dtype)

    def create(key: jax.Array) -> dict[str, Any]:
      frames = jnp.zeros((1, self.side, self.side, 3))
      variables = model.init(key, jnp.zeros(1, int), frames, _PICTURE)
      return weights.flatten(variables["params"])

    read = functools.partial(
      weights.load, backbone.checkpoint or {}, backbone.table
    )
    params = weights.on_local_devices(
      create, dtype, read if backbone.checkpoint else None
    )
    variables, chat = {"params": weights.unflatten(params)}, self._config.chat
    [stop] = self._ids(chat.stop)
    self._run = functools.partial(
      jax.jit(functools.partial(_reply, model, stop, max_steps)), variables
    )
    count = self._config.grid_side(self.side) ** 2
    count += self._config.connector.end_token
    opening = chat.opening + chat.user.rstrip(" ") + chat.image_open
    self._prefix = self._ids(opening) + [_PICTURE] * count
    self._prefix += self._ids(chat.image_close)
    embed = functools.partial(model.apply, image_token=_PICTURE, method="embed")
    self._embed = functools.partial(
      jax.jit(jax.vmap(embed, (None, None, 0))),
      variables,
      np.array(self._prefix, np.int32),
    )

  def _ids(self, before: str, words: str = "", after: str = "") -> list[int]:
    """Encodes plain words between two pieces of the chat format."""
    markup = self._tokenizer.markup
    return self._tokenizer.join([*markup(before), words, *markup(after)])

  def see(self, pictures: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Returns the embeddings that open a prompt about each RGB square."""
    frames = (picture[None] for picture in pictures)
    mesh = sharding.local_mesh()
    pairs = pipeline.map_batched(self._embed, np.stack, frames, mesh, 1)
    return [seen for _, seen in pairs]

  def _row(self, prompts: Sequence[str]) -> tuple[list[tuple], list[int]]:
    """Returns each token's id, stream and position, and each prompt's end."""
    chat, prefix = self._config.chat, self._prefix
    columns, ends = [(token, 0, i) for i, token in enumerate(prefix)], []
    for stream, prompt in enumerate(prompts, 1):
      own = self._ids("", prompt, f"{chat.stop}\n{chat.assistant}")
      columns += [(t, stream, len(prefix) + i) for i, t in enumerate(own)]
      ends.append(len(columns) - 1)
    return columns, ends

  def _collate(self, asked: list[tuple[np.ndarray, Sequence[str]]]) -> tuple:
    seen, prompts = zip(*asked, strict=True)
    rows, ends = zip(*map(self._row, prompts), strict=True)
    length = pipeline.bucket(max(map(len, rows)), 32)
    spare = [(0, generation.PADDING, 0)]
    filled = [row + spare * (length - len(row)) for row in rows]
    return np.stack(seen), np.array(filled, np.int32), np.array(ends, np.int32)

  def __call__(
    self, seen: Sequence[np.ndarray], prompts: Sequence[Sequence[str]]
  ) -> list[list[str]]:
    """Replies about each result of `see`; all have equally many prompts."""
    asked = list(zip(seen, prompts, strict=True))
    return [
      [
        self._tokenizer.decode(tokens[:length].tolist()).strip()
        for tokens, length in zip(out.tokens, out.lengths, strict=True)
      ]
      for out in pipeline.map_together(self._run, self._collate, asked)
    ]
