"""Opens a video language model of any supported family, and writes one."""

from collections.abc import Mapping, Sequence
import dataclasses
import functools
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.backbones import described
from vlm_jax.backbones import hub
from vlm_jax.backbones import internvl
from vlm_jax.backbones import internvl_chat
from vlm_jax.backbones import llava_onevision
from vlm_jax.backbones import smolvlm
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights
from vlm_jax.data import text

# By `model_type`. Each module has `architecture(config)`, `table(config)` and
# `canonical(checkpoint)`, which gives tensors the names that the table uses.
_FAMILIES: dict[str, Any] = {
  "smolvlm": smolvlm,
  "internvl": internvl,
  "llava_onevision": llava_onevision,
}


@dataclasses.dataclass(frozen=True)
class Backbone(described.Backbone):
  """A video language model."""

  table: Sequence[weights.Entry] = ()  # Of the checkpoint.

  @functools.cached_property
  def config(self) -> video_llm.Config:
    return architecture(self.source_config)

  def save_for_transformers(
    self, folder: pathlib.Path, params: Mapping[str, Any]
  ) -> None:
    """Writes a config and weights that `from_pretrained` loads."""
    table = _FAMILIES[self.source_config["model_type"]].table(self.config)
    files.write_json(folder / "config.json", self.source_config)
    weights.save(weights.dump(params, table), folder / "model.safetensors")
    self.tokenizer.save(folder)


def architecture(config: dict[str, Any]) -> video_llm.Config:
  return _FAMILIES[config["model_type"]].architecture(config)


def fetch(source: str, *, with_weights: bool = True) -> Backbone:
  """Opens a hub id, a folder, or "tiny" for small random weights."""
  if source == "tiny":
    return Backbone(*smolvlm.tiny())
  folder = hub.locate(source, with_weights=with_weights)
  written = hub.read_config(folder)
  kind = str(written.get("model_type"))
  original = kind == "internvl_chat"
  if kind not in _FAMILIES and not original:
    raise errors.UserError(
      f"{source} has model_type {kind!r}; the supported ones are "
      f"{', '.join(_FAMILIES)} and internvl_chat."
    )
  family = internvl_chat if original else _FAMILIES[kind]
  checkpoint = family.canonical(
    weights.open_folder(folder) if with_weights else {}
  )
  with text.at(folder / "config.json"):
    config = hub.with_defaults(
      internvl_chat.native_config(written) if original else written
    )
    # Either config may claim a tied head; a head that is stored is used.
    parts = (config, config["text_config"])
    tied = any(part.get("tie_word_embeddings") for part in parts) and not any(
      name.endswith(("lm_head.weight", "output.weight")) for name in checkpoint
    )
    for part in parts:
      part["tie_word_embeddings"] = tied
    llm_type = [written["llm_config"]["model_type"]] if original else []
    table = family.table(architecture(config), *llm_type)
  return Backbone(config, tokenizer.pretrained(folder), checkpoint, table)
