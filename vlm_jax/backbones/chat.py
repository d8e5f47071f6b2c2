"""Asks a pretrained vision-language model about one picture."""

from collections.abc import Sequence
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
  picture: jax.Array,
  row: jax.Array,
  ends: jax.Array,
) -> generation.Generated:
  """Continues the prompts of a row [3, L] of ids, streams and positions."""
  tokens, streams, positions = row[:, None]

  def call(method: Any, *args: Any) -> Any:
    return model.apply(variables, *args, method=method)

  def prefill(self: video_llm.VideoLLM) -> tuple:
    x = self.embed(tokens[0], picture[None], _PICTURE)[None]
    caches = self.decoder.empty_caches(1, x.shape[1] + len(ends) * max_steps)
    return self.decoder(x, generation.stream_mask(streams), positions, caches)

  def choose(self: video_llm.VideoLLM, hidden: jax.Array) -> generation.Choice:
    best = jnp.argmax(self.decoder.logits(hidden), -1)
    return generation.Choice(best, self.decoder.embed(best))

  hidden, caches = call(prefill)
  return generation.generate(
    lambda hidden, _: call(choose, hidden),
    lambda *args: call(lambda self: self.decoder(*args)),
    hidden[:, ends],
    caches,
    streams,
    stop_token=stop,
    max_steps=max_steps,
  )


class Chat:
  """Answers greedily. All prompts share one pass over the picture."""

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
    params = weights.on_one_device(
      create, dtype, read if backbone.checkpoint else None
    )
    [stop] = self._ids(self._config.chat.stop)
    self._run = functools.partial(
      jax.jit(functools.partial(_reply, model, stop, max_steps)),
      {"params": weights.unflatten(params)},
    )

  def _ids(self, before: str, words: str = "", after: str = "") -> list[int]:
    """Encodes plain words between two pieces of the chat format."""
    markup = self._tokenizer.markup
    return self._tokenizer.join([*markup(before), words, *markup(after)])

  def __call__(self, picture: np.ndarray, prompts: Sequence[str]) -> list[str]:
    """Returns a reply to each prompt about RGB [side, side, 3]."""
    config, chat = self._config, self._config.chat
    count = config.grid_side(self.side) ** 2 + config.connector.end_token
    prefix = self._ids(chat.opening + chat.user.rstrip(" ") + chat.image_open)
    prefix += [_PICTURE] * count + self._ids(chat.image_close)
    columns, ends = [(token, 0, i) for i, token in enumerate(prefix)], []
    for stream, prompt in enumerate(prompts, 1):
      own = self._ids("", prompt, f"{chat.stop}\n{chat.assistant}")
      columns += [(t, stream, len(prefix) + i) for i, t in enumerate(own)]
      ends.append(len(columns) - 1)
    spare = pipeline.bucket(len(columns), 32) - len(columns)
    columns += [(0, generation.PADDING, 0)] * spare
    row = np.array(columns, np.int32).T
    out = jax.device_get(self._run(picture, row, np.array(ends, np.int32)))
    return [
      self._tokenizer.decode(tokens[:length].tolist()).strip()
      for tokens, length in zip(out.tokens[0], out.lengths[0], strict=True)
    ]
