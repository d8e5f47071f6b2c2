"""Saves and restores a run in progress."""

import contextlib
import pathlib
from typing import Any

import jax
import orbax.checkpoint as ocp

from vlm_jax.training import step as step_lib


class Checkpoints(contextlib.AbstractContextManager):
  """The latest few states, each with notes such as the curves so far."""

  def __init__(self, folder: pathlib.Path) -> None:
    self._manager = ocp.CheckpointManager(
      folder.absolute(),
      options=ocp.CheckpointManagerOptions(
        max_to_keep=3, cleanup_tmp_directories=True
      ),
    )

  def save(self, state: step_lib.State, notes: dict[str, Any]) -> None:
    """Starts a save, which appears whole or not at all."""
    self._manager.save(
      int(state.step),
      args=ocp.args.Composite(
        state=ocp.args.StandardSave(state),
        # A copy, because the caller goes on appending while this is written.
        notes=ocp.args.JsonSave(jax.tree.map(lambda x: x, notes)),
      ),
    )

  def restore(
    self, like: step_lib.State
  ) -> tuple[step_lib.State, dict[str, Any]] | None:
    """Returns the latest state, sharded as `like` is, and its notes."""
    if self._manager.latest_step() is None:
      return None
    target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
    saved = self._manager.restore(
      self._manager.latest_step(),
      args=ocp.args.Composite(
        state=ocp.args.StandardRestore(target), notes=ocp.args.JsonRestore()
      ),
    )
    return saved["state"], saved["notes"]

  def __exit__(self, *_: Any) -> None:
    self._manager.close()
