"""What every backbone has, and how an exported model stores it."""

import dataclasses
import pathlib
from typing import Any, Self

from vlm_jax import files
from vlm_jax.backbones import hub
from vlm_jax.backbones import tokenizer as tokenizer_lib
from vlm_jax.backbones import weights
from vlm_jax.data import text

_FILE = "backbone.json"


@dataclasses.dataclass(frozen=True)
class Backbone:
  """A model's description and, if it is pretrained, its unread tensors."""

  source_config: dict[str, Any]  # As `transformers` has it, with defaults.
  tokenizer: tokenizer_lib.Tokenizer
  checkpoint: weights.Checkpoint | None = None

  @property
  def config(self) -> Any:
    """The shape of our modules."""
    raise NotImplementedError

  def save(self, folder: pathlib.Path) -> None:
    """Writes all but the weights."""
    files.write_json(folder / _FILE, self.source_config)
    self.tokenizer.save(folder)

  @classmethod
  def reopen(cls, folder: pathlib.Path) -> Self:
    """Reads what `save` wrote."""
    self = cls(hub.read_config(folder, _FILE), tokenizer_lib.reopen(folder))
    with text.at(folder / _FILE):
      _ = self.config
    return self
