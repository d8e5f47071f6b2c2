"""Our training step, on weights that a rate of 0 leaves as they are."""

from collections.abc import Callable
from typing import Any

import jax

from vlm_jax import loading
from vlm_jax import sharding
from vlm_jax.training import protocol
from vlm_jax.training import step as step_lib
from vlm_jax.training import trainer

SETTINGS = {"optimizer.learning_rate": 0, "microbatches": 1}


class Stepper:
  """Needs `SETTINGS`, so that every round does the same work."""

  def __init__(
    self, setup: loading.Setup, params: protocol.Params, loss: Callable
  ) -> None:
    optimizer = step_lib.make_optimizer(setup.config.optimizer, 100)
    self._frozen, trained = trainer.split(setup.task, params)
    self._mesh = mesh = setup.mesh
    self._state = step_lib.initial_state(trained, optimizer, 0, mesh)
    self._step = step_lib.make_step(loss, optimizer, self._state, mesh)

  def __call__(self, inputs: Any) -> dict[str, jax.Array]:
    """Starts a step on a host batch, and returns its losses."""
    batch = jax.tree.map(lambda x: x[None], inputs)
    with jax.set_mesh(self._mesh):
      batch = sharding.put_batch(self._mesh, batch, (None, "batch"))
      self._state, values = self._step(self._state, self._frozen, batch)
    return values
