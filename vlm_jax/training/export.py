"""The `model/` folder: everything that prediction needs."""

import pathlib
from typing import Any

import ml_collections

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights
from vlm_jax.training import protocol

FORMAT_VERSION = 1
_WEIGHTS = "weights.safetensors"
# The rest of a config is about one training run, not about the model.
_SECTIONS = ("task", "dtype", "model", "predict")


def write(
  folder: buckets.Path,
  config: ml_collections.ConfigDict,
  task: protocol.Task,
  params: protocol.Params,
) -> None:
  """Writes a model whole, frozen weights included, or not at all."""
  settings = config.to_dict()
  stored = {key: settings[key] for key in _SECTIONS if key in settings}
  tensors = {}
  for path in sorted(params):
    whole = sharding.to_host(params[path])
    if processes.leads():  # The others hold one tensor at a time.
      tensors[path] = whole

  def save() -> None:
    with files.replacing_folder(folder) as partial:
      files.write_json(
        partial / "config.json", {"format_version": FORMAT_VERSION, **stored}
      )
      weights.save(tensors, partial / _WEIGHTS)
      task.save_assets(partial)

  processes.on_lead(save)


def read_settings(folder: pathlib.Path) -> dict[str, Any] | None:
  """Returns the stored config sections, or None for a model not of ours."""
  settings = hub.read_config(folder)
  version = settings.pop("format_version", None)
  if version not in (None, FORMAT_VERSION):
    raise errors.UserError(
      f"{folder} has format version {version}, and this release reads version "
      f"{FORMAT_VERSION}. Upgrade vlm_jax."
    )
  return settings if version else None


def open_weights(folder: pathlib.Path) -> weights.Checkpoint:
  return weights.open_checkpoint([folder / _WEIGHTS])


def read_weights(
  folder: pathlib.Path, layout: protocol.Layout
) -> protocol.Params:
  return weights.load(open_weights(folder), weights.own_table(layout), layout)
