"""What a template's gates have learned, as strategies and as chances."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

from vlm_jax import sharding
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import gates
from vlm_jax.tasks.droppath import strategies

KINDS = ("S", "ST", "S+ST", "none", "off")
_TRIES = 20  # Draws for each distinct strategy that is wanted.


def _path(index: int, branch: str) -> str:
  return f"blocks_{index}/{branch}/gate/logit"


class Posterior:
  """Independent gates, given that the network stays connected."""

  def __init__(
    self, architecture: architectures.Architecture, params: Mapping[str, Any]
  ) -> None:
    self._blocks = architecture.blocks
    # The head's gate is no part of a strategy; it always takes its mean.
    self._logits = {
      path: sharding.to_host(x)
      for path, x in params.items()
      if path.startswith("blocks_") and path.endswith("/gate/logit")
    }

  def sample(self, count: int, seed: int) -> list[strategies.Strategy]:
    """Returns distinct strategies; fewer if the draws keep repeating."""
    groups = [
      [_path(index, "s"), _path(index, "t")]
      for index, block in enumerate(self._blocks)
      if block.required
    ]

    def draw(key: jax.Array, logits: Any) -> Any:
      return gates.sample_strategies(
        key, logits, _TRIES * count, at_least_one=groups
      )

    masks = jax.device_get(jax.jit(draw)(jax.random.key(seed), self._logits))
    always = np.ones((_TRIES * count, 1), bool)
    found: dict[strategies.Strategy, None] = {}
    for row in range(_TRIES * count):
      strategy = tuple(
        strategies.choice(
          block,
          masks[_path(index, "s")][row],
          masks[_path(index, "t")][row],
          masks.get(_path(index, "out"), always)[row, 0],
        )
        for index, block in enumerate(self._blocks)
      )
      found[strategy] = None
      if len(found) == count:
        break
    return list(found)

  def masks(self, chosen: Sequence[strategies.Strategy]) -> dict[str, Any]:
    """Returns each gate's masks [strategies, logits], by its path."""
    masks = {}
    for index, choices in enumerate(zip(*chosen, strict=True)):
      for branch in ("s", "t", "out"):
        if (path := _path(index, branch)) in self._logits:
          bits = np.array([getattr(c, branch) for c in choices])
          masks[path] = bits.reshape(len(bits), -1)[
            :, : len(self._logits[path])
          ]
    return masks

  def marginals(self, *, square_root: bool = False) -> np.ndarray:
    """Returns each block's chance of each of `KINDS`, [blocks, 5].

    The sampler drops with chance p; the paper's formula has its square root.
    """
    rows = []
    for index, block in enumerate(self._blocks):
      logits = (
        np.float64(self._logits.get(_path(index, branch), -np.inf))
        for branch in ("s", "t", "out")
      )
      s, t, out = (
        np.prod(special.expit(x)) ** (0.5 if square_root else 1) for x in logits
      )
      units = np.array(
        [
          (1 - s) * t,
          s * (1 - t),
          (1 - s) * (1 - t),
          s * t * (not block.required),
        ]
      )
      rows.append([*(1 - out) * units / units.sum(), out])
    return np.array(rows)
