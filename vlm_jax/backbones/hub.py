"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import json
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import text

# Data only: no pickles and no code.
_PATTERNS = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")


def locate(source: str) -> pathlib.Path:
  """Returns the folder of a local model, or downloads one by its hub id."""
  if pathlib.Path(source).expanduser().is_dir():
    return pathlib.Path(source).expanduser()
  import huggingface_hub  # Slow to import, and a folder does not need it.

  try:
    return pathlib.Path(
      huggingface_hub.snapshot_download(source, allow_patterns=list(_PATTERNS))
    )
  except (OSError, ValueError) as error:
    raise errors.UserError(
      f"{source!r} is not a folder and could not be fetched from the Hugging "
      f"Face Hub ({type(error).__name__}). Check the name, or copy the model's "
      "files to a folder and give that folder's path instead."
    ) from error


def read_config(
  folder: pathlib.Path, name: str = "config.json"
) -> dict[str, Any]:
  """Returns a model's config file as it was written."""
  if not (folder / name).is_file():
    raise errors.UserError(f"{folder} is not a model: it has no {name}.")
  with text.at(folder / name):
    return dict(text.read_json(folder / name))


def with_defaults(config: dict[str, Any]) -> dict[str, Any]:
  """Fills in the values that `transformers` leaves out of a config file."""
  import transformers  # Takes seconds, and exported models do not need it.

  filled = transformers.CONFIG_MAPPING[config["model_type"]](**config)
  return json.loads(filled.to_json_string(use_diff=False))
