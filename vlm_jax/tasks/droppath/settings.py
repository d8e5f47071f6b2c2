"""DropPath's settings, at the values that suit a small dataset."""

from collections.abc import Sized
from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax.layers import precision
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import blocks
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.tasks.droppath import strategies

_SIZES = (32, 160)  # The bounds of a size that follows the data.


def get_config() -> ml_collections.ConfigDict:
  """Returns every setting; docs/settings.md explains them."""
  config = defaults.get_config()
  config.task = "droppath"
  config.epochs = 20.0
  config.min_steps = 240
  config.batch_size = 8
  config.eval_before = False
  config.optimizer.learning_rate = 5e-4
  config.optimizer.rate_factors = (
    ("/gate/", 20),
    ("/t/kernel", 2),
    ("head/", 10),
  )
  config.model = dict(
    backbone="timm/resnet18.a1_in1k",
    strategy="",
    temporal_init="difference",
    train_2d=False,
    batch_statistics=True,
    stem_frames=1,
    time_strides=(1, 1, 1),
    pooled_shortcuts=False,
    gates="convolution",
    gate_out=False,
    gate_head=False,
    initial_drop=0.1,
    num_frames=8,
    fps=25.0,
    stride=3,
    size=0,
    keep_aspect=True,
    scene="auto",
  )
  config.data = dict(
    name="rendered_motion",
    root="",
    holdout=0.15,
    ranking_share=0.15,
    crop=0.875,
    scales=(1.0,),
    flip="auto",
  )
  config.loss = dict(
    ungated_epochs=2.0, weight_reg=1e-3, dropout=0.0, weight_decay=0.0
  )
  config.search = dict(draws=100, square_root_marginals=False)
  config.predict = dict(num_clips=4)
  return config


def size_for(short_side: float) -> int:
  """Returns a clip's side for videos of this size, which are not enlarged."""
  return min(max(int(short_side) // 8 * 8, _SIZES[0]), _SIZES[1])


def network(
  config: ml_collections.ConfigDict,
  architecture: architectures.Architecture,
  classes: Sized,
) -> network_lib.Network:
  own = config.model
  options = blocks.Options(
    "" if own.strategy else own.gates,
    own.gate_out,
    own.initial_drop,
    own.pooled_shortcuts,
    own.batch_statistics,
    precision.resolve(config.dtype),
  )
  shape = network_lib.Config(
    architecture,
    strategies.parse(own.strategy or "S+ST", architecture),
    len(classes),
    options,
    own.stem_frames,
    own.time_strides,
    own.gate_head and not own.strategy,
  )
  return network_lib.Network(shape, config.remat)


def of_release(model: str, config: dict[str, Any]) -> None:
  """Recognises nothing: the authors released no weights."""


def check(config: ml_collections.ConfigDict) -> None:
  choice, within = configuration.check_choice, configuration.check_range
  choice(config, "model.temporal_init", "mean", "difference")
  choice(config, "model.gates", "convolution", "source")
  choice(config, "model.stem_frames", 1, 3, 5, 7)
  choice(config, "model.scene", "auto", "keep", "remove")
  choice(config, "data.flip", "auto", "yes", "no")
  within(config, "model.initial_drop", 0.001, 0.999)
  within(config, "model.num_frames model.stride predict.num_clips", 1, 256)
  within(config, "model.fps", 0, 1000)
  if config.model.size:
    within(config, "model.size", _SIZES[0], 1024)
  within(config, "data.holdout data.ranking_share loss.dropout", 0, 0.9)
  within(config, "data.crop", 0.25, 1)
  within(config, "loss.ungated_epochs loss.weight_reg loss.weight_decay", 0)
  within(config, "search.draws", 1, 10_000)
  strides, scales = config.model.time_strides, config.data.scales
  if len(strides) != 3 or not all(type(s) is int and s > 0 for s in strides):
    raise errors.UserError("model.time_strides takes three, as in (2, 1, 1).")
  if not scales or not all(
    isinstance(s, int | float) and config.data.crop <= s <= 4 for s in scales
  ):
    raise errors.UserError("data.scales takes numbers from data.crop to 4.")
