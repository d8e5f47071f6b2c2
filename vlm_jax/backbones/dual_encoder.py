"""A pretrained image-text model, ready to embed on this process's devices."""

from collections.abc import Sequence
import functools
from typing import Any

import jax
import numpy as np

from vlm_jax import errors
from vlm_jax import sharding
from vlm_jax.backbones import hub
from vlm_jax.backbones import siglip
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import weights


class DualEncoder:
  """SigLIP from a hub id or a folder."""

  def __init__(self, source: str, dtype: str) -> None:
    folder = hub.locate(source)
    raw = hub.read_config(folder)
    if raw.get("model_type") != "siglip":
      raise errors.UserError(f"{source} is not a SigLIP model.")
    self._source = source
    self.config = config = siglip.architecture(hub.with_defaults(raw))
    self._tokenizer = tokenizer.reopen(folder)
    self._end = self._tokenizer.special["</s>"]
    side = config.vision.image_size
    shapes = jax.eval_shape(
      siglip.SigLIP(config).init,
      jax.random.key(0),
      np.zeros((1, side, side, 3)),
      np.zeros((1, config.text_length), np.int32),
    )
    mesh = sharding.make_mesh(devices=jax.local_devices()[:1])
    layout = weights.layout(mesh, weights.flatten(shapes["params"]), dtype)
    self.params = weights.load(
      weights.open_folder(folder), siglip.table(config), layout
    )
    self.scale = float(np.exp(self.params["log_scale"])[0])
    self.bias = float(self.params["bias"][0])
    self._image = siglip.ImageEncoder(config.vision, dtype)
    text = jax.jit(siglip.TextEncoder(config, dtype).apply)
    variables = {
      "params": weights.unflatten(weights.within("text/", self.params))
    }
    self._text = functools.partial(text, variables)
    self._embed_text = functools.lru_cache(4096)(self._embed_one)

  def embed_images(self, params: Any, images: jax.Array) -> Any:
    """Maps RGB [B, H, H, 3] to [B, D], given the parameters under "image/"."""
    return self._image.apply({"params": weights.unflatten(params)}, images)

  def fits(self, text: str) -> bool:
    return len(self._tokenizer.encode(text)) < self.config.text_length

  def _embed_one(self, text: str) -> np.ndarray:
    ids, length = self._tokenizer.encode(text), self.config.text_length
    if not self.fits(text):
      raise errors.UserError(
        f"The text {text[:40]!r}... has {len(ids)} tokens, and {self._source} "
        f"reads {length - 1}. Shorten it."
      )
    tokens = np.array([ids + [self._end] * (length - len(ids))], np.int32)
    return np.asarray(self._text(tokens))[0]

  def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
    """Returns unit vectors [Q, D]."""
    return np.stack([self._embed_text(text) for text in texts])
