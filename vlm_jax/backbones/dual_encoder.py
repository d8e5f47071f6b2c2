"""Opens a pretrained image-text model, and embeds with it."""

from collections.abc import Mapping, Sequence
import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import clip
from vlm_jax.backbones import described
from vlm_jax.backbones import hub
from vlm_jax.backbones import image_text
from vlm_jax.backbones import siglip
from vlm_jax.backbones import tokenizer as tokenizer_lib
from vlm_jax.backbones import weights
from vlm_jax.data import pipeline
from vlm_jax.data import text as text_lib

_FAMILIES: dict[str, Any] = {"clip": clip, "siglip": siglip}


@dataclasses.dataclass(frozen=True)
class Backbone(described.Backbone):
  """CLIP or SigLIP."""

  @property
  def _family(self) -> Any:
    return _FAMILIES[self.source_config["model_type"]]

  @functools.cached_property
  def config(self) -> image_text.Config:
    return self._family.architecture(self.source_config)

  @property
  def table(self) -> list[weights.Entry]:
    return self._family.table(self.config)

  def load_towers(self, layout: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Reads the towers, and leaves out the scale and bias of the logits."""
    assert self.checkpoint is not None
    table = [entry for entry in self.table if "/" in entry.ours[0]]
    others = {entry.theirs for entry in self.table if entry not in table}
    tensors = {k: v for k, v in self.checkpoint.items() if k not in others}
    return weights.load(tensors, table, layout)

  def ids(self, text: str) -> list[int]:
    """Returns a text's tokens, between the marks of its start and its end."""
    start, end = map(self.tokenizer.markup, self._family.MARKS)
    return [*map(int, start), *self.tokenizer.encode(text), *map(int, end)]

  def tokens(self, texts: Sequence[str], *, cut: bool = False) -> np.ndarray:
    """Returns what the text tower reads, [Q, L]; long texts may be `cut`."""
    each, length = [*map(self.ids, texts)], self.config.text_length
    if cut:
      each = [ids[:-1][: length - 1] + ids[-1:] for ids in each]
    for text, ids in zip(texts, each, strict=True):
      if len(ids) > length:
        raise errors.UserError(
          f"The text {text[:40]!r}... has {len(ids)} tokens, and the model "
          f"reads {length}. Shorten it."
        )
    if self.config.causal_text:  # Its padding changes nothing.
      length = min(pipeline.bucket(max(map(len, each)), 16), length)
    padded = [ids + ids[-1:] * (length - len(ids)) for ids in each]
    return np.array(padded, np.int32)


def fetch(
  source: str,
  kinds: Sequence[str] = tuple(_FAMILIES),
  *,
  with_weights: bool = True,
) -> Backbone:
  """Opens a hub id or a folder whose `model_type` is one of `kinds`."""
  folder = hub.locate(source, with_weights=with_weights)
  written = hub.read_config(folder)
  if (kind := written.get("model_type")) not in kinds:
    raise errors.UserError(
      f"{source} has model_type {kind!r}; this needs {' or '.join(kinds)}."
    )
  with text_lib.at(folder / "config.json"):
    config = hub.with_defaults(written)
  tensors = weights.open_folder(folder) if with_weights else {}
  # Older releases also store a counter, 0 to L - 1.
  checkpoint = {
    name: read
    for name, read in tensors.items()
    if not name.endswith(".position_ids")
  }
  return Backbone(config, tokenizer_lib.pretrained(folder), checkpoint)


def create(config: image_text.Config, key: jax.Array) -> dict[str, Any]:
  """Returns random parameters of both towers by path, with their axes."""
  side = config.vision.image_size
  variables = image_text.ImageText(config).init(
    key,
    np.zeros((1, side, side, 3)),
    np.zeros((1, config.text_length), np.int32),
  )
  return weights.flatten(variables["params"])


def shapes(config: image_text.Config) -> Mapping[str, Any]:
  return jax.eval_shape(lambda: create(config, jax.random.key(0)))


class DualEncoder:
  """A pretrained model, on this process's devices."""

  def __init__(self, backbone: Backbone, dtype: str) -> None:
    self._backbone, self.config = backbone, backbone.config
    assert backbone.checkpoint is not None
    self.params = weights.on_local_devices(
      functools.partial(create, self.config),
      dtype,
      functools.partial(weights.load, backbone.checkpoint, backbone.table),
    )
    self.scale = float(np.exp(self.params["log_scale"])[0])
    self.bias = float(self.params["bias"][0]) if self.config.biases else 0.0
    self._image = image_text.ImageEncoder(self.config, dtype)
    text = jax.jit(image_text.TextEncoder(self.config, dtype).apply)
    variables = {
      "params": weights.unflatten(weights.within("text/", self.params))
    }
    self._text = functools.partial(text, variables)
    self._embed_text = functools.lru_cache(4096)(self._embed_one)

  def embed_images(self, params: Any, images: jax.Array) -> Any:
    """Maps RGB [B, H, H, 3] to [B, D], given the parameters under "image/"."""
    return self._image.apply({"params": weights.unflatten(params)}, images)

  def fits(self, text: str) -> bool:
    return len(self._backbone.ids(text)) <= self.config.text_length

  def _embed_one(self, text: str) -> np.ndarray:
    return np.asarray(self._text(self._backbone.tokens([text])))[0]

  def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
    """Returns unit vectors [Q, D]."""
    return np.stack([self._embed_text(text) for text in texts])
