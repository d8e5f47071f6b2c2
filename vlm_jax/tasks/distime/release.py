"""Reads the authors' checkpoints: a backbone, two tokens and time modules."""

from collections.abc import Mapping, Sequence
import copy
import dataclasses
import functools

import jax
import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import pretrained
from vlm_jax.backbones import weights
from vlm_jax.tasks.distime import records

_MODULES = {"time_gen": "time_decoder", "time_enc": "time_encoder"}
_ADDED_ROWS = {
  "backbone/decoder/embedding": "added_embedding",
  "backbone/decoder/head": "added_head",
}


def is_release(checkpoint: weights.Checkpoint | None) -> bool:
  return "time_gen.layers.0.weight" in (checkpoint or {})


def adapt(backbone: pretrained.Backbone) -> pretrained.Backbone:
  """Takes a release's two time tokens out of the backbone's vocabulary."""
  if not is_release(backbone.checkpoint):
    return backbone
  config = copy.deepcopy(backbone.source_config)
  text = config["text_config"]
  # They are its last two rows; loading checks that against the tensors.
  size = backbone.tokenizer.special.get(records.STAMP, text["vocab_size"] - 2)
  text["vocab_size"] = size
  return dataclasses.replace(backbone, source_config=config)


def with_time_modules(
  checkpoint: weights.Checkpoint,
  table: Sequence[weights.Entry],
  layout: Mapping[str, jax.ShapeDtypeStruct],
) -> tuple[weights.Checkpoint, list[weights.Entry]]:
  """Extends a backbone's name table to all that a release holds."""

  def transposed(name: str) -> np.ndarray:
    return checkpoint[name]().T

  # `time_project.project` only lists the anchors.
  tensors = {k: v for k, v in checkpoint.items() if k != "time_project.project"}
  table = [
    dataclasses.replace(e, ours=(*e.ours, _ADDED_ROWS[e.ours[0]]))
    if e.ours[0] in _ADDED_ROWS
    else e
    for e in table
  ]
  for theirs, ours in _MODULES.items():
    for index in range(3):
      old, new = f"{theirs}.layers.{index}", f"{ours}/layers_{index}"
      if f"{new}/kernel" not in layout:
        raise errors.UserError(
          "The release has no head for model.direct; start from a base model."
        )
      table.append(weights.tensor(f"{old}.weight", f"{new}/kernel"))
      table.append(weights.tensor(f"{old}.bias", f"{new}/bias"))
      if f"{old}.weight" in tensors:
        tensors[f"{old}.weight"] = functools.partial(
          transposed, f"{old}.weight"
        )
  return tensors, table
