"""Cuts a template's weights down to one strategy's, and counts their cost."""

from collections.abc import Iterable
import functools
import math

from flax import linen as nn
import jax
import numpy as np
from scipy import special

from vlm_jax.backbones import weights
from vlm_jax.tasks.droppath import blocks
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.tasks.droppath import strategies

_HEAD_GATE = "head/gate/logit"


def prune(
  template: weights.Checkpoint,
  config: network_lib.Config,
  paths: Iterable[str],
) -> weights.Checkpoint:
  """Returns those of a template's tensors that a fixed network has."""
  kept = {
    f"blocks_{index}/{name}/": blocks.channels(block, bits)
    for index, (block, choice) in enumerate(
      zip(config.architecture.blocks, config.strategy, strict=True)
    )
    for name, bits in (("s", choice.s), ("t", choice.t))
    if not all(bits)
  }

  def read(path: str) -> np.ndarray:
    array = template[path]()
    if path == "head/kernel" and _HEAD_GATE in template:
      return array * special.expit(-template[_HEAD_GATE]())
    branch = "/".join(path.split("/")[:2]) + "/"
    if branch in kept:
      return array.take(kept[branch], -2 if array.ndim > 1 else 0)
    return array

  return {p: functools.partial(read, p) for p in paths if p in template}


class Costs:
  """The work of one clip in a network, or in any strategy within it."""

  def __init__(
    self, network: network_lib.Network, clip: tuple[int, ...]
  ) -> None:
    params = nn.unbox(network_lib.shapes(network))
    _, sown = jax.eval_shape(
      functools.partial(network.apply, mutable="products"),
      {"params": weights.unflatten(params)},
      jax.ShapeDtypeStruct((1, *clip), np.uint8),
    )
    self._config, self._products = network.config, {}
    for path, [rows] in weights.flatten(sown["products"]).items():
      size = params[path.replace("/rows", "/kernel")].size
      self._products[path] = rows.shape[1:-1], size

  def flops(self, strategy: strategies.Strategy | None = None) -> float:
    """Counts a multiplication and an addition for each use of a weight."""
    total = 0.0
    for path, (shape, size) in self._products.items():
      module, part, *_ = path.split("/")
      share = 1.0
      if strategy and module.startswith("blocks_") and part != "skip":
        index = int(module.removeprefix("blocks_"))
        choice = strategy[index]
        if part in ("s", "t"):
          widths = self._config.architecture.blocks[index].inputs
          share = np.average(getattr(choice, part), weights=widths)
        else:
          share = {"off": 0, "none": 1 / shape[0]}.get(choice.kind, 1)
      total += 2 * share * size * math.prod(shape)
    return float(total)
