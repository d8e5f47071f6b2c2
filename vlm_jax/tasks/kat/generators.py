"""The models that write implicit knowledge. Nothing is generated twice."""

from collections.abc import Callable, Sequence
import functools
import itertools
import pathlib
from typing import Any, NamedTuple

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
from vlm_jax.reporting import progress

ENDPOINT = "endpoint"
_MAX_STEPS = 24
_MAX_PROMPT = 2048  # Tokens; a longer prompt loses its start.
_REMOTE_SIDE = 768
_BATCH = 16  # Requests that share each device's pass over the weights.


class Request(NamedTuple):
  prompts: tuple[str, ...]
  picture: pathlib.Path | None = None


# Maps requests to a reply for each of their prompts.
Writer = Callable[[Sequence[Request]], list[list[str]]]


def _seeing(source: str, dtype: str) -> Writer:
  model = chat.Chat(source, dtype, _MAX_STEPS)

  def write(requests: Sequence[Request]) -> list[list[str]]:
    prompts, paths = zip(*requests, strict=True)
    distinct = dict.fromkeys(paths)
    pictures = (image.read(path, (model.side,) * 2) for path in distinct)
    seen = dict(zip(distinct, model.see(pictures), strict=True))
    return model([seen[path] for path in paths], prompts)

  return write


def _blind(source: str, dtype: str) -> Writer:
  backbone = t5.fetch(source)
  model = t5.T5(backbone.config, dtype=dtype)
  params = weights.on_local_devices(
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

  encode, decode = backbone.tokenizer.encode, backbone.tokenizer.decode

  def collate(requests: list[Request]) -> np.ndarray:
    rows = [[*encode(text), t5.STOP][-_MAX_PROMPT:] for [text], _ in requests]
    width = pipeline.bucket(max(map(len, rows)), 64)
    return np.array([r + [t5.START] * (width - len(r)) for r in rows], np.int32)

  def write(requests: Sequence[Request]) -> list[list[str]]:
    program = functools.partial(run, variables)
    said = pipeline.map_together(program, collate, requests)
    return [[decode(tokens[:length].tolist())] for tokens, length in said]

  return write


def _remote(endpoint: endpoint_lib.Endpoint) -> Writer:
  def write(request: Request) -> list[str]:
    pictures = []
    if path := request.picture:
      shape = np.array(image.shape(path))
      size = np.maximum(shape * min(_REMOTE_SIDE / shape.max(), 1), 1)
      pictures.append(image.read(path, tuple(size.astype(int).tolist())))
    return [endpoint.complete(prompt, pictures) for prompt in request.prompts]

  return lambda requests: [*map(write, requests)]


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
    self._setting = endpoint if self._remote else (dtype, _MAX_STEPS)

  @functools.cached_property
  def _write(self) -> Writer:
    return self._load()

  @functools.cached_property
  def _fingerprint(self) -> str:
    if self._source in (ENDPOINT, "tiny"):
      return self._source
    return hub.fingerprint(hub.locate(self._source))

  def _key(self, request: Request) -> tuple:
    # By content, so that a copied picture is not paid for again.
    picture = request.picture and feature_cache.content_digest(request.picture)
    model = self._fingerprint, self._setting
    return "replies", *model, picture, list(request.prompts)

  def _replies(self, request: Request) -> list[str]:
    if self._remote and len(request.prompts) > 1:  # Each is paid for alone.
      each = (Request((prompt,), request.picture) for prompt in request.prompts)
      return [reply for one in each for reply in self._replies(one)]
    return feature_cache.remember_json(
      self._key(request), lambda: self._write([request])[0]
    )

  def _write_missing(self, requests: Sequence[Request], title: str) -> None:
    """Fills the cache, from batches of one size and of like lengths."""
    distinct = {repr(self._key(r)): r for r in requests}.values()
    missing = sorted(
      (r for r in distinct if not feature_cache.holds(self._key(r))),
      key=lambda r: (str(r.picture), sum(map(len, r.prompts)), r.prompts),
    )
    most = _BATCH * jax.local_device_count()
    size = min(most, 1 << (len(missing) - 1).bit_length())
    bar = progress.bar(missing, title, unit="question")
    for group in itertools.batched(bar, size, strict=False):
      written = self._write(group + group[-1:] * (size - len(group)))
      for request, replies in zip(group, written, strict=False):
        feature_cache.remember_json(self._key(request), replies.copy)

  def __call__(
    self, requests: Sequence[Request], title: str
  ) -> list[list[str]]:
    """Returns a reply to each prompt of each request; `title` names the job."""
    if self._remote:
      return [*map(self._replies, progress.bar(requests, title))]
    self._write_missing(requests, title)
    return [*map(self._replies, requests)]
