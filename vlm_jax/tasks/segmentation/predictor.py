"""Checks users' requests, and writes their masks."""

from collections.abc import Callable, Sequence
import functools
import pathlib
from typing import Any, ClassVar

import numpy as np

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.data import arrays
from vlm_jax.data import image
from vlm_jax.tasks.segmentation import colours
from vlm_jax.tasks.segmentation import engine
from vlm_jax.tasks.segmentation import names
from vlm_jax.training import protocol

_OVERLAY_PIXELS = 900


class Predictor:
  """A model ready for a user's own images."""

  form: ClassVar[protocol.Form] = protocol.Form("image", "Classes", "overlay")

  def __init__(
    self,
    make_engine: Callable[[names.Vocabulary], engine.Engine],
    classes: Sequence[str],
  ) -> None:
    """`classes` are those to use when a request names none."""
    self._engine = functools.lru_cache(4)(make_engine)
    self._classes = classes

  def _vocabulary(self, queries: str | Sequence[str]) -> names.Vocabulary:
    if not (asked := protocol.listed(queries) or list(self._classes)):
      raise errors.UserError("Name each class with a --query.")
    # Alone, a class would get every pixel.
    if len(asked) == 1 and asked[0].strip().casefold() != names.BACKGROUND:
      asked.append(names.BACKGROUND)
    return names.Vocabulary.of(asked)

  def segment(
    self, path: protocol.Inputs, classes: str | Sequence[str] = ()
  ) -> np.ndarray:
    """Returns each pixel's place in `classes`, [H, W], and writes nothing."""
    with arrays.images([path]) as (_, [file]):
      return self._engine(self._vocabulary(classes)).mask(file)

  def _write(
    self, path: pathlib.Path, vocabulary: names.Vocabulary, folder: pathlib.Path
  ) -> dict[str, str]:
    # Matplotlib is slow to import.
    from vlm_jax.tasks.segmentation import pictures

    mask = self._engine(vocabulary).mask(path)
    stem = files.stem_for(path, vocabulary.classes)
    written = {k: folder / f"{stem}_{k}.png" for k in ("mask", "overlay")}
    files.write(written["mask"], colours.mask_png(mask))
    files.write(
      written["overlay"],
      pictures.overlays(path, {"": mask}, vocabulary.names, _OVERLAY_PIXELS),
    )
    return {kind: str(place) for kind, place in written.items()}

  def predict(
    self,
    inputs: protocol.Inputs,
    queries: str | Sequence[str] = (),
    *,
    output: protocol.Path | None = None,
    **options: Any,
  ) -> list[dict[str, Any]]:
    """Writes a mask and an overlay for each image, and describes them.

    Args:
      inputs: Image files, PIL images or RGB arrays [H, W, 3].
      queries: The classes; by default, those of the training data.
      output: The folder to write to; by default, `runs/masks`.
      **options: There are none.
    """
    if options:
      raise errors.UserError(f"Segmentation takes no {min(options)}.")
    vocabulary = self._vocabulary(queries)
    folder = pathlib.Path("runs/masks" if output is None else output)
    with arrays.images(inputs) as (given, paths):
      for path in paths:
        image.shape(path)  # Refuses a bad file before any work.
      folder.mkdir(parents=True, exist_ok=True)
      return [
        dict(
          input=name,
          query=list(vocabulary.classes),
          classes=list(vocabulary.names),
          **self._write(path, vocabulary, folder),
        )
        for name, path in zip(given, paths, strict=True)
      ]
