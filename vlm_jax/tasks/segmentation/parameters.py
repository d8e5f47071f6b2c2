"""Builds the model's starting weights."""

from collections.abc import Callable
import re
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.backbones import image_text
from vlm_jax.backbones import weights
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.training import protocol

# At full size, a few post-norm layers make every class's query alike.
_BRANCH = re.compile(r"head/.*/(attention/out|mlp/down)/weight")
_BRANCH_SCALE = 0.1
_RECOVERY = re.compile(r"head/(recovery|\w+_(in|out))/")


def _create(model: model_lib.Segmenter, side: int, key: jax.Array) -> dict:
  """Returns random parameters by path, with their logical axes."""
  backbone = model.config.backbone
  text = np.zeros((1, 1, backbone.width), np.float32)
  classes = model_lib.Classes(text, text[0], np.ones(1, bool))
  images = jnp.zeros((1, side, side, 3), jnp.uint8)
  keys = jax.random.split(key)
  params = dict(model.init(keys[0], images, classes, method="create")["params"])
  tokens = np.zeros((1, backbone.text_length), np.int32)
  text_tower = image_text.TextEncoder(backbone)
  params["text"] = text_tower.init(keys[1], tokens)["params"]
  return weights.flatten(params)


def layout(
  model: model_lib.Segmenter,
  side: int,
  mesh: jax.sharding.Mesh,
  trains: Callable[[str], bool],
) -> protocol.Layout:
  """Returns each parameter's shape, dtype and sharding, allocating nothing."""
  shapes = jax.eval_shape(lambda: _create(model, side, jax.random.key(0)))
  return weights.layout(mesh, shapes, model.dtype, trains)


def _as_released(fresh: dict[str, Any], key: jax.Array) -> dict[str, Any]:
  """Redraws the head as the releases do, which skip their own initialiser."""
  drawn: dict[str, jax.Array] = {}
  redrawn: dict[str, jax.Array] = {}
  for path in sorted(fresh):
    matrix = fresh.get(re.sub(r"bias$", "weight", path))
    if not path.startswith("head/") or matrix is None or matrix.ndim != 2:
      continue
    shape, own = fresh[path].shape, jax.random.fold_in(key, len(redrawn))
    if _RECOVERY.match(path):
      redrawn[path] = 0.02 * jax.random.normal(own, shape) * (len(shape) == 2)
      continue
    # The layers of a stack start as copies of one another.
    twin = re.sub(r"head/(query|key)/", r"head/layers_0/attention/\1/", path)
    new = jax.random.uniform(own, shape, minval=-1) / matrix.shape[1] ** 0.5
    redrawn[path] = drawn.setdefault(re.sub(r"_\d+/", "/", twin), new)
  return fresh | redrawn


def complete(
  model: model_lib.Segmenter,
  side: int,
  shapes: protocol.Layout,
  loaded: protocol.Params,
  seed: int,
  *,
  official_head: bool,
) -> protocol.Params:
  """Adds fresh values for the parameters that were not loaded."""

  def create(key: jax.Array, _: protocol.Params) -> protocol.Params:
    fresh = nn.unbox(_create(model, side, key))
    if official_head:
      fresh = _as_released(fresh, jax.random.fold_in(key, 1))
    else:
      fresh |= {p: _BRANCH_SCALE * fresh[p] for p in fresh if _BRANCH.match(p)}
    if model.config.tower.num_prompts:
      fresh["tower/prompts/projection/weight"] *= 2**0.5  # He's scale.
    if model.config.residual:
      fresh["head/query/weight"] *= 0  # So the head starts by adding nothing.
    return fresh

  return weights.complete(create, shapes, loaded, seed)
