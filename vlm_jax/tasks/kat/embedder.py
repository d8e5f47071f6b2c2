"""Embeds texts and pictures' crops with CLIP or SigLIP, through the cache."""

from collections.abc import Iterator, Sequence
import functools
import pathlib
from typing import Any

import jax
import numpy as np

from vlm_jax import processes
from vlm_jax.backbones import clip
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import hub
from vlm_jax.backbones import image_text
from vlm_jax.backbones import weights
from vlm_jax.data import feature_cache
from vlm_jax.data import frozen
from vlm_jax.data import image
from vlm_jax.reporting import progress
from vlm_jax.tasks.kat import crops

_BLOCK = 256  # Texts that are cached together, so an interruption loses few.


class Embedder:
  """Reads no weights until something is missing from the cache."""

  def __init__(self, source: str, dtype: str) -> None:
    self.source, self.dtype = source, dtype

  @functools.cached_property
  def fingerprint(self) -> str:
    if self.source == "tiny":
      return self.source
    return hub.fingerprint(hub.locate(self.source))

  @functools.cached_property
  def _backbone(self) -> dual_encoder.Backbone:
    if self.source == "tiny":
      return dual_encoder.Backbone(*clip.tiny())
    return dual_encoder.fetch(self.source)

  @functools.cached_property
  def _params(self) -> dict[str, Any]:
    backbone = self._backbone
    return weights.on_local_devices(
      functools.partial(dual_encoder.create, backbone.config),
      self.dtype,
      backbone.load_towers if backbone.checkpoint else None,
    )

  def _tower(self, module: Any, name: str, per_device: int) -> frozen.Encoder:
    own = weights.unflatten(weights.within(name, self._params))
    apply = module(self._backbone.config, self.dtype).apply
    return frozen.Encoder(apply, {"params": own}, per_device)

  @functools.cached_property
  def _images(self) -> frozen.Encoder:
    count = 1 if jax.default_backend() == "cpu" else 4
    return self._tower(image_text.ImageEncoder, "image/", count)

  @functools.cached_property
  def _texts(self) -> frozen.Encoder:
    count = 8 if jax.default_backend() == "cpu" else 64
    return self._tower(image_text.TextEncoder, "text/", count)

  def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
    """Returns unit vectors [N, D]. A text is cut to what the tower reads."""
    rows = [self._backbone.tokens([text], cut=True)[0] for text in texts]
    lengths = np.array([*map(len, rows)])
    vectors = np.empty((len(rows), self._backbone.config.width), np.float32)
    for length in np.unique(lengths):  # CLIP's short texts need little padding.
      own = np.flatnonzero(lengths == length)
      vectors[own] = self._texts(rows[i] for i in own)
    return vectors

  def _cached(self, blocks: Sequence[list[str]]) -> Iterator[np.ndarray]:
    for block in blocks:
      yield feature_cache.remember(
        ("texts", self.fingerprint, self.dtype, block),
        functools.partial(self.encode_texts, block),
      )

  def texts(
    self, texts: Sequence[str], *, together: bool = False
  ) -> Iterator[np.ndarray]:
    """Yields `encode_texts`' rows; every process may call it `together`."""
    blocks = [list(texts[i : i + _BLOCK]) for i in range(0, len(texts), _BLOCK)]
    each = (
      processes.spread(self._cached, blocks)
      if together
      else self._cached(blocks)
    )
    with progress.bar(None, "Encoding texts", total=len(texts)) as bar:
      for vectors in each:
        bar.update(len(vectors))
        yield from vectors

  def crops(self, path: pathlib.Path, windows: crops.Windows) -> np.ndarray:
    """Returns a unit vector for each of a picture's `windows.boxes`."""

    def compute() -> np.ndarray:
      side = self._backbone.config.vision.image_size
      return self._images(windows.cut(image.read(path), side))

    # By content, so that a copied dataset is not encoded again.
    picture = feature_cache.content_digest(path)
    key = ("crops", self.fingerprint, self.dtype, windows, picture)
    return feature_cache.remember(key, compute)
