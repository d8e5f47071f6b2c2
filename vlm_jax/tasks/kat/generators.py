"""The models that write implicit knowledge. Nothing is generated twice."""

from collections.abc import Callable, Sequence
import functools
import pathlib
from typing import Any

import jax
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import chat
from vlm_jax.backbones import endpoint as endpoint_lib
from vlm_jax.backbones import hub
from vlm_jax.backbones import t5
from vlm_jax.backbones import weights
from vlm_jax.data import feature_cache
from vlm_jax.data import image
from vlm_jax.data import pipeline

ENDPOINT = "endpoint"
_MAX_STEPS = 24
_MAX_PROMPT = 2048  # Tokens; a longer prompt loses its start.
_REMOTE_SIDE = 768

# Maps prompts, and a picture if it can see, to replies.
Writer = Callable[[Sequence[str], Any], list[str]]


def _seeing(source: str, dtype: str) -> Writer:
  model = chat.Chat(source, dtype, _MAX_STEPS)
  return lambda prompts, path: model(
    image.read(path, (model.side,) * 2), prompts
  )


def _blind(source: str, dtype: str) -> Writer:
  backbone = t5.fetch(source)
  model = t5.T5(backbone.config, dtype=dtype)
  params = weights.on_one_device(
    functools.partial(t5.create, model),
    dtype,
    functools.partial(backbone.load, model.config)
    if backbone.checkpoint
    else None,
  )
  variables = {"params": weights.unflatten(params)}

  @jax.jit
  def run(variables: Any, tokens: jax.Array) -> Any:
    real = tokens != t5.START
    states: Any = model.apply(variables, tokens, real, method="encode")
    return t5.generate(
      model, variables, (states, real, tokens), beams=1, max_steps=_MAX_STEPS
    )

  def reply(prompt: str) -> str:
    ids = [*backbone.tokenizer.encode(prompt), t5.STOP][-_MAX_PROMPT:]
    ids += [t5.START] * (pipeline.bucket(len(ids), 64) - len(ids))
    [tokens], [length] = jax.device_get(
      run(variables, np.array([ids], np.int32))
    )
    return backbone.tokenizer.decode(tokens[:length].tolist())

  return lambda prompts, _: [*map(reply, prompts)]


def _remote(endpoint: endpoint_lib.Endpoint) -> Writer:
  def write(prompts: Sequence[str], path: pathlib.Path | None) -> list[str]:
    pictures = []
    if path:
      shape = np.array(image.shape(path))
      size = np.maximum(shape * min(_REMOTE_SIDE / shape.max(), 1), 1).astype(
        int
      )
      pictures.append(image.read(path, tuple(size.tolist())))
    return [endpoint.complete(prompt, pictures) for prompt in prompts]

  return write


class Generator:
  """A local model, loaded at its first use, or the user's endpoint."""

  def __init__(
    self, source: str, dtype: str, endpoint: tuple[str, str], *, sees: bool
  ) -> None:
    """`endpoint` is an address and a model's name, for that `source`."""
    self._source, self._remote = source, source == ENDPOINT
    if not self._remote:
      self._load = functools.partial(_seeing if sees else _blind, source, dtype)
    elif all(endpoint):
      self._load = functools.partial(_remote, endpoint_lib.Endpoint(*endpoint))
    else:
      raise errors.UserError(
        "This model writes knowledge through an endpoint. Name it with "
        "--config.knowledge.endpoint=URL and "
        "--config.knowledge.endpoint_model=NAME."
      )
    self._key = endpoint if self._remote else (dtype, _MAX_STEPS)

  @functools.cached_property
  def _write(self) -> Writer:
    return self._load()

  @functools.cached_property
  def _fingerprint(self) -> str:
    if self._source in (ENDPOINT, "tiny"):
      return self._source
    return hub.fingerprint(hub.locate(self._source))

  def __call__(
    self, prompts: Sequence[str], path: pathlib.Path | None = None
  ) -> list[str]:
    """Returns a reply to each prompt, about the picture at `path` if any."""
    if self._remote and len(prompts) > 1:  # Each is paid for alone.
      return [reply for prompt in prompts for reply in self([prompt], path)]
    # By content, so that a copied picture is not paid for again.
    picture = path and feature_cache.content_digest(path)
    return feature_cache.remember_json(
      ("replies", self._fingerprint, self._key, picture, list(prompts)),
      lambda: self._write(prompts, path),
    )
