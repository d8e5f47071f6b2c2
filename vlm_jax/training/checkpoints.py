"""Saves and restores a run in progress."""

from collections.abc import Iterator
import contextlib
import logging
import os
import re
import sys
import threading
from typing import Any

from absl import logging as absl_logging
import jax
import orbax.checkpoint as ocp

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax.training import step as step_lib


def silence_failures() -> None:
  """Keeps Orbax's threads from burying a failed save under tracebacks.

  The failure is still raised. This holds for the whole process.
  """
  absl_logging.set_verbosity(absl_logging.FATAL)
  logging.getLogger("asyncio").disabled = True
  thread_hook, unraisable_hook = threading.excepthook, sys.unraisablehook

  def in_thread(args: Any) -> None:
    if not type(args.thread).__module__.startswith("orbax."):
      thread_hook(args)

  def unraisable(args: Any) -> None:
    if str(args.exc_value) != "Event loop is closed":
      unraisable_hook(args)

  threading.excepthook, sys.unraisablehook = in_thread, unraisable


class Checkpoints(contextlib.AbstractContextManager):
  """The latest few states, each with notes such as the curves so far."""

  def __init__(self, folder: buckets.Path) -> None:
    self._manager = ocp.CheckpointManager(
      buckets.absolute(folder),
      options=ocp.CheckpointManagerOptions(
        max_to_keep=3, cleanup_tmp_directories=True
      ),
    )

  @contextlib.contextmanager
  def _writing(self) -> Iterator[None]:
    """Explains a failed write, which comes to light at the next call."""
    try:
      yield
    except (OSError, ValueError) as error:
      # TensorStore's message is long, and holds the system's code.
      codes = re.findall(r"(?:os_error_code='|Errno )(\d+)", str(error))
      cause = os.strerror(int(codes[0])) if codes else error
      raise errors.UserError(
        f"Cannot write a checkpoint in {os.fspath(self._manager.directory)}: "
        f"{cause}. The earlier ones are whole; make room, and the same "
        "command resumes."
      ) from error

  def save(self, state: step_lib.State, notes: dict[str, Any]) -> None:
    """Starts a save, which appears whole or not at all."""
    args = ocp.args.Composite(
      state=ocp.args.StandardSave(state),
      # A copy, because the caller goes on appending while this is written.
      notes=ocp.args.JsonSave(jax.tree.map(lambda x: x, notes)),
    )
    with self._writing():
      self._manager.save(int(state.step), args=args)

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
    with self._writing():
      self._manager.close()
