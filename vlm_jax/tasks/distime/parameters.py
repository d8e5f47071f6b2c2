"""Builds the model's starting weights, sharded, from wherever they come."""

from collections.abc import Callable
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.backbones import weights
from vlm_jax.tasks.distime import model as model_lib
from vlm_jax.tasks.distime import rows
from vlm_jax.training import protocol


def _create(model: model_lib.DisTime, key: jax.Array) -> dict[str, Any]:
  """Returns random parameters by path, with their logical axes."""
  one = np.zeros((1, 1), np.int32)
  inputs = rows.Inputs(
    tokens=one,
    streams=one,
    positions=one,
    visual=np.zeros((1, 2, 1, model.config.width), np.float32),
    frame_times=np.zeros((1, 2), np.float32),
    stamps=np.zeros((1, 1, 2), np.float32),
    read_at=one,
  )
  side = model.backbone.config.vision.image_size
  frames = jnp.zeros((1, side, side, 3), jnp.uint8)
  variables = model.init(key, inputs, frames, method="create")
  return weights.flatten(variables["params"])


def layout(
  model: model_lib.DisTime,
  mesh: jax.sharding.Mesh,
  trains: Callable[[str], bool],
) -> protocol.Layout:
  """Returns each parameter's shape, dtype and sharding, allocating nothing."""
  shapes = jax.eval_shape(lambda: _create(model, jax.random.key(0)))
  return weights.layout(mesh, shapes, model.backbone.dtype, trains)


def complete(
  model: model_lib.DisTime,
  shapes: protocol.Layout,
  loaded: protocol.Params,
  seed: int,
) -> protocol.Params:
  """Adds fresh values for the parameters that were not loaded."""

  def create(key: jax.Array, loaded: protocol.Params) -> protocol.Params:
    fresh = nn.unbox(_create(model, key))
    # The new tokens start as likely as an average old one.
    known = fresh | loaded
    head = known.get(
      "backbone/decoder/head", known["backbone/decoder/embedding"]
    )
    fresh["added_head"] += head.mean(axis=0, dtype=jnp.float32)
    return fresh

  return weights.complete(create, shapes, loaded, seed)
