"""The optimiser and the compiled training step."""

import collections
from collections.abc import Callable
import functools
from typing import Any

from flax import struct
import jax
import jax.numpy as jnp
import ml_collections
import optax

from vlm_jax import sharding
from vlm_jax.training import flops
from vlm_jax.training import protocol

LossFn = Callable[[protocol.Params, Any, jax.Array], protocol.Loss]


@struct.dataclass
class State:
  """All that changes in training. Frozen weights are no part of it."""

  step: jax.Array  # Also the position in the data.
  key: jax.Array  # Raw key data; the step is folded into it.
  params: protocol.Params
  opt_state: optax.OptState


def make_schedule(
  config: ml_collections.ConfigDict, num_steps: int
) -> optax.Schedule:
  """Returns a linear warm-up, and the decay that the config names."""
  peak, steps = config.learning_rate, config.schedule_steps or num_steps
  warmup = min(round(config.warmup_fraction * steps), steps - 1)
  if config.decay == "cosine":
    return optax.warmup_cosine_decay_schedule(
      peak / (warmup + 1), peak, warmup, steps
    )
  if config.decay == "linear":
    decay = optax.linear_schedule(peak, 0, steps - warmup, warmup)
  elif config.decay == "steps":
    changes: dict[int, float] = collections.defaultdict(lambda: 1.0)
    for share, factor in config.changes:
      changes[round(share * steps)] *= factor
    decay = optax.piecewise_constant_schedule(peak, changes)
  else:  # As mmsegmentation has it, this runs during the warm-up too.
    decay = optax.polynomial_schedule(peak, min(peak, 1e-6), 0.9, steps)
  ramp = optax.linear_schedule(1e-6 if warmup else 1.0, 1.0, warmup)
  return lambda step: decay(step) * ramp(step)


def _having(part: str, params: protocol.Params) -> dict[str, bool]:
  return {path: part in path for path in params}


def make_optimizer(
  config: ml_collections.ConfigDict, num_steps: int
) -> optax.GradientTransformation:
  """Returns AdamW, or SGD with momentum, after clipping."""
  schedule = make_schedule(config, num_steps)
  lowest_rank = 0 if config.official_decay_norms else 2
  decay: dict[str, Any] = dict(
    weight_decay=config.weight_decay,
    mask=lambda params: jax.tree.map(lambda x: x.ndim >= lowest_rank, params),
  )
  return optax.chain(
    optax.clip_by_global_norm(config.clip_norm or jnp.inf),
    optax.adamw(schedule, **decay)
    if config.name == "adamw"
    else optax.chain(
      optax.add_decayed_weights(**decay), optax.sgd(schedule, momentum=0.9)
    ),
    *(
      optax.masked(optax.scale(factor), functools.partial(_having, part))
      for part, factor in config.rate_factors
    ),
  )


def _fresh(
  optimizer: optax.GradientTransformation, seed: int, params: protocol.Params
) -> State:
  key = jax.random.key_data(jax.random.key(seed))
  return State(jnp.int32(0), key, params, optimizer.init(params))


def state_layout(
  params: Any, optimizer: optax.GradientTransformation, mesh: jax.sharding.Mesh
) -> State:
  """Returns the state's shapes, with moments sharded like their weights."""

  def place(path: jax.tree_util.KeyPath, x: Any) -> jax.ShapeDtypeStruct:
    name = getattr(path[-1], "key", None)
    where = params[name].sharding if name else sharding.replicated(mesh)
    return x.update(sharding=where)

  shapes = jax.eval_shape(functools.partial(_fresh, optimizer, 0), params)
  return jax.tree.map_with_path(place, shapes)


def initial_state(
  params: protocol.Params,
  optimizer: optax.GradientTransformation,
  seed: int,
  mesh: jax.sharding.Mesh,
) -> State:
  """Returns the state at step 0."""
  layout = state_layout(params, optimizer, mesh)
  shardings = jax.tree.map(lambda x: x.sharding, layout)
  create = functools.partial(_fresh, optimizer, seed)
  return jax.jit(create, out_shardings=shardings)(params)


def gradients(
  loss_fn: LossFn,
  params: protocol.Params,
  frozen: protocol.Params,
  microbatches: Any,
  key: jax.Array,
) -> tuple[protocol.Params, protocol.Loss]:
  """Averages over inputs [microbatches, B, ...], weighting examples equally."""

  def summed(inputs: Any, key: jax.Array) -> tuple[Any, jax.Array]:
    def objective(params: protocol.Params) -> tuple[jax.Array, protocol.Loss]:
      loss = loss_fn(frozen | params, inputs, key)
      return loss.total, loss

    grads, loss = jax.grad(objective, has_aux=True)(params)
    means = (grads, loss.total, loss.terms, loss.statistics)
    return jax.tree.map(lambda x: x * loss.examples, means), loss.examples

  keys = jax.random.split(key, len(jax.tree.leaves(microbatches)[0]))
  first = jax.tree.map(lambda x: x[0], (microbatches, keys))
  if len(keys) == 1:
    sums, examples = summed(*first)
  else:
    (sums, examples), _ = jax.lax.scan(
      lambda total, x: (jax.tree.map(jnp.add, total, summed(*x)), None),
      jax.tree.map(jnp.zeros_like, jax.eval_shape(summed, *first)),
      (microbatches, keys),
    )
  grads, total, terms, statistics = jax.tree.map(lambda x: x / examples, sums)
  return grads, protocol.Loss(total, terms, examples, statistics)


def make_step(
  loss_fn: LossFn,
  optimizer: optax.GradientTransformation,
  state: State,
  mesh: jax.sharding.Mesh,
) -> jax.stages.Wrapped:
  """Returns the jitted `(state, frozen, microbatches) -> (state, values)`."""

  def train_step(
    state: State, frozen: protocol.Params, microbatches: Any
  ) -> tuple[State, dict[str, jax.Array]]:
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
    grads, loss = gradients(loss_fn, state.params, frozen, microbatches, key)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    params |= loss.statistics
    values = {
      "loss": loss.total,
      **{f"loss/{name}": value for name, value in loss.terms.items()},
      "gradient_norm": optax.tree.norm(grads),
      "examples": loss.examples,
    }
    return State(state.step + 1, state.key, params, opt_state), values

  shardings = jax.tree.map(lambda x: x.sharding, state)
  return jax.jit(
    train_step,
    out_shardings=(shardings, sharding.replicated(mesh)),
    donate_argnums=0,
  )


def compiled(
  step: jax.stages.Wrapped,
  args: tuple,
  config: ml_collections.ConfigDict,
  mesh: jax.sharding.Mesh,
) -> tuple[Any, float]:
  """Returns the step compiled for arrays or shapes, and one device's FLOPs."""
  options: dict[str, Any] = {}
  if config.remat and jax.default_backend() == "cpu":
    # Once the barriers are gone, every block is recomputed before any is used.
    options["xla_disable_hlo_passes"] = "cse_barrier_expander"
  with jax.set_mesh(mesh):
    traced = step.trace(*args)
    program = traced.lower().compile(options)
    return program, flops.count(traced.jaxpr.jaxpr) / mesh.size
