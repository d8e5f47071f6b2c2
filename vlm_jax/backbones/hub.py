"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import functools
import hashlib
import json
import pathlib
from typing import Any

from vlm_jax import buckets
from vlm_jax import cache
from vlm_jax import errors
from vlm_jax import files
from vlm_jax.data import feature_cache
from vlm_jax.data import text

_DESCRIPTIONS = ("*.json", "*.txt", "*.model", "*.jinja")  # Never code.
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")  # The first that it has.


def _from_bucket(source: str) -> pathlib.Path:
  remote = buckets.path(source)
  if (remote / "model" / "config.json").exists():  # A whole work directory.
    remote /= "model"
  if not buckets.names(remote):
    raise errors.UserError(f"There is nothing at {source}.")
  local = cache.folder("models") / buckets.fingerprint(remote)
  files.create_folder(local, functools.partial(buckets.copy, remote))
  return local


def locate(source: str, *, with_weights: bool = True) -> pathlib.Path:
  """Returns a local model's folder, or fetches a bucket's or a hub id's."""
  if buckets.holds(source):
    return _from_bucket(source)
  if pathlib.Path(source).expanduser().is_dir():
    return pathlib.Path(source).expanduser()
  import huggingface_hub.constants  # Slow to import; a folder does not need it.
  import huggingface_hub.utils

  # Its HTTP client overflows on a timeout of 25 days or more.
  limits = huggingface_hub.constants
  limits.HF_HUB_ETAG_TIMEOUT = min(limits.HF_HUB_ETAG_TIMEOUT, 24 * 3600)

  class Bar(huggingface_hub.utils.tqdm):
    """Stays hidden when the files are already here."""

    def __init__(self, *args: Any, **options: Any) -> None:
      super().__init__(*args, **options | {"delay": 2})

  try:
    for pattern in _WEIGHTS:
      wanted = [*_DESCRIPTIONS] + [pattern] * with_weights
      folder = pathlib.Path(
        huggingface_hub.snapshot_download(
          source, allow_patterns=wanted, tqdm_class=Bar
        )
      )
      if not with_weights or any(folder.glob(pattern)):
        break
    return folder
  except (OSError, ValueError) as error:
    raise errors.UserError(
      f"{source!r} is not a folder and could not be fetched from the Hugging "
      f"Face Hub ({type(error).__name__}). Check the name, or copy the model's "
      "files to a folder and give that folder's path instead."
    ) from error


def fingerprint(folder: pathlib.Path) -> str:
  """Returns a digest of a model's weight files, wherever they lie."""
  paths = sorted(folder.glob(_WEIGHTS[0])) or sorted(folder.glob(_WEIGHTS[1]))
  parts = "".join(map(feature_cache.content_digest, paths))
  return hashlib.sha256(parts.encode()).hexdigest()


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

  # It warns of its own default token ids, which we never read.
  verbosity = transformers.logging.get_verbosity()
  transformers.logging.set_verbosity_error()
  try:
    filled = transformers.CONFIG_MAPPING[config["model_type"]](**config)
    return json.loads(filled.to_json_string(use_diff=False))
  finally:
    transformers.logging.set_verbosity(verbosity)
