"""From a config, a model or both to a task on a mesh."""

from collections.abc import Mapping
import copy
import dataclasses
import math
import os
import pathlib
from typing import Any

import jax
import ml_collections

from vlm_jax import cache
from vlm_jax import configuration
from vlm_jax import errors
from vlm_jax import sharding
from vlm_jax import tasks
from vlm_jax.backbones import hub
from vlm_jax.reporting import progress
from vlm_jax.training import export
from vlm_jax.training import protocol


@dataclasses.dataclass(frozen=True)
class Setup:
  config: configuration.Config
  mesh: jax.sharding.Mesh
  task: protocol.Task


def _model_settings(model: str) -> tuple[dict[str, Any], pathlib.Path | None]:
  """Returns a model's config sections and, if we exported it, its folder."""
  written = {}  # A release that is one file has no config.
  if not pathlib.Path(model).expanduser().is_file():
    folder = hub.locate(model)
    if (folder / "model" / "config.json").is_file():  # A whole work directory.
      folder /= "model"
    if settings := export.read_settings(folder):
      return settings, folder
    written = hub.read_config(folder)
  for name in tasks.names():
    recognise = tasks.module(name, "settings").of_release
    if settings := recognise(model, written):
      return {"task": name, **settings}, None
  raise errors.UserError(
    f"{model} is neither a model/ folder written by `train` nor a supported "
    "release. To start from a base model, set --config.model.backbone."
  )


def _mesh(config: configuration.Config, train: bool) -> jax.sharding.Mesh:
  mesh = sharding.make_mesh(**config.mesh)
  unit = config.microbatches * sharding.batch_shards(mesh)
  if not train or config.batch_size % unit == 0:
    return mesh
  data, fsdp, tensor = mesh.devices.shape
  rows, rest = divmod(config.batch_size, config.microbatches * fsdp)
  larger = f"--config.batch_size={-(-config.batch_size // unit) * unit}"
  if rest or config.mesh.data != -1 or mesh.is_multi_process:
    raise errors.UserError(
      f"A batch of {config.batch_size} does not divide into "
      f"{config.microbatches} microbatch(es) over {data * fsdp} device(s). "
      f"This does: {larger}."
    )
  devices = mesh.devices[: math.gcd(rows, data)]
  progress.say(
    f"Using {devices.size} of {mesh.size} devices; {larger} would use all."
  )
  return sharding.make_mesh(-1, fsdp, tensor, list(devices.flat))


def setup(
  spec: str | configuration.Config | None,
  model: str | None,
  overrides: Mapping[str, Any],
  *,
  train: bool = False,
  with_weights: bool = True,
) -> Setup:
  """Resolves the settings and creates the task, reading no weights yet.

  Args:
    spec: A config, or its FILE.py[:VARIANT].
    model: An exported folder or a release. Its `model` settings replace the
      config's; without a config, it supplies the other settings too.
    overrides: Values by dotted key, applied last.
    train: Whether the mesh must suit the batch size.
    with_weights: Whether the task will be asked for its starting weights.
  """
  if spec is None and model is None:
    raise errors.UserError("Give --model or --config.")
  config = configuration.read(spec) if isinstance(spec, str) else spec
  config = copy.deepcopy(config)
  folder = None
  if model is not None:
    settings, folder = _model_settings(model)
    base = tasks.module(settings["task"], "settings").get_config()
    configuration.override(base, dict(configuration.items(settings)))
    if config is not None and config.task != base.task:
      raise errors.UserError(
        f"{model} is a {base.task} model, but the config is for {config.task}."
      )
    config = base if config is None else config
    config.model = base.model
  assert config is not None
  configuration.override(config, overrides)
  configuration.check(config)
  tasks.module(config.task, "settings").check(config)
  cache.keep_compiled_programs()
  mesh = _mesh(config, train)
  start = protocol.Start(folder, with_weights)
  task = tasks.module(config.task, "task").create(config, mesh, start)
  return Setup(config, mesh, task)


def load(
  source: str | os.PathLike | configuration.Config,
  overrides: Mapping[str, Any],
) -> protocol.Predictor:
  """Implements `vlm_jax.load`."""
  if not isinstance(source, ml_collections.ConfigDict):
    source = os.fspath(source)
  if isinstance(source, str) and not configuration.is_spec(source):
    task = setup(None, source, overrides).task
  else:
    task = setup(source, None, overrides).task
  return task.predictor(task.init())
