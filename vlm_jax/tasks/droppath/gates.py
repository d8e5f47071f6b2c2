"""Gates that learn how often to drop a branch, and draws from what they learn.

Every logit here is that of the chance p of *dropping*.
"""

from collections.abc import Mapping, Sequence
import math
from typing import Any

from flax import linen as nn
from flax import traverse_util
import jax
import jax.numpy as jnp
import numpy as np

_EPSILON = 1e-8
Like = jax.typing.ArrayLike


def relaxed_gate(
  logit: Like, u1: Like, u2: Like, temperature: float = 0.2
) -> jax.Array:
  """Returns a soft keep value in [0, 1], given two uniform draws."""
  g1, g2 = (jnp.log(_EPSILON - jnp.log(u + _EPSILON)) for u in (u1, u2))
  return jax.nn.sigmoid(-(logit + g1 - g2) / temperature)


def hard_gate(logit: Like, u: Like) -> jax.Array:
  """Returns whether a branch is kept, given a uniform draw."""
  return jnp.less(u, jax.nn.sigmoid(jnp.negative(logit)))


class DropPathGate(nn.Module):
  """Multiplies a branch's input or output [B, ..., C] by a keep value.

  In training each example draws a relaxed one from the "gates" key. Otherwise
  it is the mask in the "strategy" collection, or without one its mean, 1 - p.
  """

  initial_drop: float = 0.1
  temperature: float = 0.2
  slices: tuple[int, ...] = ()  # Widths of channel groups with their own logit.
  per_feature: bool = False  # Whether channels draw apart, with one logit.

  def _by_channel(self, x: jax.Array) -> jax.Array:
    return jnp.repeat(x, np.array(self.slices), -1) if self.slices else x

  @nn.compact
  def __call__(
    self, x: jax.Array, weights: jax.Array | None = None, *, train: bool = False
  ) -> jax.Array:
    """Gates x, and sows what `variational_penalty` reads into "penalties".

    Args:
      x: The activations.
      weights: [..., C, O], the kernel that the gate switches, if any.
      train: Whether to draw.
    """
    start = math.log(self.initial_drop / (1 - self.initial_drop))
    init = nn.initializers.constant(start)
    logit = self.param("logit", init, (len(self.slices) or 1,))
    keep = jax.nn.sigmoid(-logit)
    if not self.is_initializing():
      squares = 0 if weights is None else jnp.square(weights).sum(-1)
      # These are p ln p and (1 - p) ln (1 - p), finite at any logit.
      plogp = sum(
        jnp.sum(jax.nn.sigmoid(z) * jax.nn.log_sigmoid(z))
        for z in (logit, -logit)
      )
      gates = x.shape[-1] if self.per_feature else 1
      terms = [jnp.sum(self._by_channel(keep) * squares), gates * plogp]
      self.sow("penalties", "terms", jnp.array(terms))
    if train:
      columns = x.shape[-1] if self.per_feature else len(logit)
      shape = (2, len(x), *[1] * (x.ndim - 2), columns)
      u1, u2 = jax.random.uniform(self.make_rng("gates"), shape)
      keep = relaxed_gate(logit, u1, u2, self.temperature)
    elif self.has_variable("strategy", "logit"):
      keep = self.get_variable("strategy", "logit")
    return x * self._by_channel(keep).astype(x.dtype)


def variational_penalty(
  penalties: Any, weight_reg: float, num_train: int
) -> jax.Array:
  """Returns what the objective adds to the mean cross-entropy.

  Args:
    penalties: The collection that the gates sowed.
    weight_reg: The paper's lambda, which weighs the kept kernels' squares.
    num_train: The number of training examples.
  """
  squares, plogp = sum(jax.tree.leaves(penalties), jnp.zeros(2))
  return (weight_reg * squares + plogp) / num_train


def gate_logits(params: Mapping[str, Any]) -> dict[str, Any]:
  """Returns the part of a parameter tree that holds the gates' logits."""
  flat = traverse_util.flatten_dict(params)
  return traverse_util.unflatten_dict(
    {path: x for path, x in flat.items() if path[-1] == "logit"}
  )


def sample_strategies(
  key: jax.Array,
  logits: Any,
  num_samples: int = 100,
  *,
  at_least_one: Sequence[Sequence[str]] = (),
) -> Any:
  """Draws hard masks, true where a branch is kept.

  Args:
    key: A random key.
    logits: An array, or a tree such as `gate_logits` returns.
    num_samples: The length of the axis that is put before each array's.
    at_least_one: Disjoint groups of leaves, by paths such as "a/gate/logit".
      Draws are conditioned, exactly, on each group keeping something.

  Returns:
    A tree like `logits`. One sample of it is a "strategy" collection.
  """
  leaves, tree = jax.tree.flatten_with_path(logits)
  flat = jnp.concatenate([jnp.ravel(x) for _, x in leaves])
  ends = np.cumsum([np.size(x) for _, x in leaves])[:-1]
  places = np.split(np.arange(len(flat)), ends)
  paths = (
    jax.tree_util.keystr(p, simple=True, separator="/") for p, _ in leaves
  )
  by_path = dict(zip(paths, places, strict=True))
  keys = jax.random.split(key, 1 + len(at_least_one))
  masks = hard_gate(flat, jax.random.uniform(keys[0], (num_samples, len(flat))))
  for own, group in zip(keys[1:], at_least_one, strict=True):
    # Draw which gate is the first one kept; those after it are then free.
    where = np.concatenate([by_path[path] for path in group])
    drops = jax.nn.log_sigmoid(flat[where])
    chances = jax.nn.log_sigmoid(-flat[where]) + jnp.cumsum(drops) - drops
    first = jax.random.categorical(own, chances, shape=(num_samples,))
    after = np.arange(len(where)) - first[:, None]
    masks = masks.at[:, where].set((after == 0) | (after > 0) & masks[:, where])
  parts = (
    masks[:, where].reshape(num_samples, *np.shape(x))
    for where, (_, x) in zip(places, leaves, strict=True)
  )
  return jax.tree.unflatten(tree, parts)
