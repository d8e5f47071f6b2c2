"""Opens a video language model of any supported family."""

import dataclasses
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.backbones import hub
from vlm_jax.backbones import smolvlm
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights

# By `model_type`. Each module has `architecture(config)` and `table(config)`.
_FAMILIES: dict[str, Any] = {"smolvlm": smolvlm}


@dataclasses.dataclass(frozen=True)
class Backbone:
  """A model's description and, if it is pretrained, its unread tensors."""

  source_config: dict[str, Any]  # As `transformers` has it, with defaults.
  tokenizer: tokenizer.Tokenizer
  checkpoint: weights.Checkpoint | None = None

  @property
  def config(self) -> video_llm.Config:
    family = _FAMILIES[self.source_config["model_type"]]
    return family.architecture(self.source_config)

  @property
  def table(self) -> list[weights.Entry]:
    return _FAMILIES[self.source_config["model_type"]].table(self.config)

  def save(self, folder: pathlib.Path) -> None:
    """Writes all but the weights."""
    files.write_json(folder / "backbone.json", self.source_config)
    self.tokenizer.save(folder)


def reopen(folder: pathlib.Path) -> Backbone:
  """Reads what `Backbone.save` wrote."""
  config = hub.read_config(folder, "backbone.json")
  return Backbone(config, tokenizer.reopen(folder))


def fetch(source: str) -> Backbone:
  """Opens a hub id, a folder, or "tiny" for small random weights."""
  if source == "tiny":
    return Backbone(*smolvlm.tiny())
  folder = hub.locate(source)
  config = hub.read_config(folder)
  if config.get("model_type") not in _FAMILIES:
    raise errors.UserError(
      f"{source} has model_type {config.get('model_type')!r}; the supported "
      f"ones are {', '.join(_FAMILIES)}."
    )
  return Backbone(
    hub.with_defaults(config),
    tokenizer.pretrained(folder),
    weights.open_folder(folder),
  )
