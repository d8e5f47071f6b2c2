"""Runs many strategies of one template over a batch, in one compiled function.

The strategies are sorted, so each starts as the one before it did. The results
of that common start are kept, and so is the stem's.
"""

from collections.abc import Callable, Sequence
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.backbones import weights
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import strategies
from vlm_jax.training import protocol

_DENSE_RUN = 3  # A dense layer's result holds its input, so few are kept.


def _segments(architecture: architectures.Architecture) -> list[tuple]:
  """Returns the start and stop of each run of blocks whose result is kept."""
  count = len(architecture.blocks)
  step = _DENSE_RUN if architecture.family == "densenet" else 1
  return list(itertools.pairwise([*range(0, count, step), count]))


@functools.partial(jax.jit, static_argnums=0)
def _sweep(
  network: network_lib.Network,
  params: protocol.Params,
  masks: dict[str, jax.Array],
  changed: jax.Array,
  clips: jax.Array,
) -> jax.Array:
  variables = {"params": weights.unflatten(params)}
  segments = _segments(network.config.architecture)
  stem = network.apply(variables, clips, method="begin")

  def advance(own: Any, x: Any, start: int, stop: int) -> Any:
    masked = variables | {"strategy": weights.unflatten(own)}
    return network.apply(masked, x, start, stop, method="advance")

  def one(kept: list, each: tuple) -> tuple[list, Any]:
    own, first = each
    results = [stem]
    for old, (start, stop) in zip(kept, segments, strict=True):
      # A loop of one turn or none leaves `old` in place; a cond would copy it.
      def turn(i: Any, _: Any, at: tuple = (results[-1], start, stop)) -> Any:
        # Unless it depends on the turn, XLA lifts all the work out of the loop.
        return advance(
          own, jax.lax.optimization_barrier((at[0], i))[0], *at[1:]
        )

      results.append(jax.lax.fori_loop(0, jnp.int32(first < stop), turn, old))
    return results[1:], network.apply(variables, results[-1], method="finish")

  empty, x = [], stem
  for start, stop in segments:
    x = jax.eval_shape(
      functools.partial(advance, {}, start=start, stop=stop), x
    )
    empty.append(jnp.zeros(x.shape, x.dtype))
  return jax.lax.scan(one, empty, (masks, changed))[1].swapaxes(0, 1)


def scorer(
  network: network_lib.Network,
  params: protocol.Params,
  chosen: Sequence[strategies.Strategy],
) -> Callable[[jax.Array], jax.Array]:
  """Returns a function from clips [B, ...] to logits [B, strategies, C]."""
  order = sorted(range(len(chosen)), key=chosen.__getitem__)
  ordered = [chosen[i] for i in order]
  masks = posterior.Posterior(network.config.architecture, params).masks(
    ordered
  )
  changed = [0] + [
    np.argmax([a != b for a, b in zip(*pair, strict=True)])
    for pair in itertools.pairwise(ordered)
  ]
  run = functools.partial(_sweep, network, params, masks, np.array(changed))
  return lambda clips: run(clips)[:, np.argsort(order)]
