"""Joins several processes into one run, and shares work among them.

Every process must call these functions in the same order, from its main thread.
With one process they do the plain thing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
import contextlib
import itertools
import os
import pickle
import threading
from typing import Any

import jax
from jax.experimental import multihost_utils
import jax.numpy as jnp
import numpy as np

from vlm_jax import errors

_HEARTBEAT_SECONDS = 60  # A process that is silent for this long is dead.
_PARTING_SECONDS = 10
_ROUND = 16  # The results of each process that are exchanged at once.


def _connect(coordinator: str) -> None:
  options: dict[str, Any] = {}
  if coordinator != "auto":
    try:
      count = int(os.environ["VLM_JAX_PROCESSES"])
      index = range(count).index(int(os.environ["VLM_JAX_PROCESS"]))
      host, _ = coordinator.rsplit(":", 1)
    except (KeyError, ValueError) as error:
      raise errors.UserError(
        "VLM_JAX_COORDINATOR takes `auto`, or HOST:PORT with VLM_JAX_PROCESSES "
        "set to their number and VLM_JAX_PROCESS to this one's, from 0."
      ) from error
    options = dict(
      coordinator_address=coordinator,
      num_processes=count,
      process_id=index,
      cluster_detection_method="deactivate",
    )
    if host in ("127.0.0.1", "localhost"):
      options["coordinator_bind_address"] = coordinator
  # That service would swallow SIGTERM, in training and out of it.
  jax.config.update("jax_enable_preemption_service", False)
  jax.distributed.initialize(
    heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **options
  )


@contextlib.contextmanager
def joined() -> Iterator[None]:
  """Runs with the processes that the environment names, if it names any."""
  if not (coordinator := os.environ.get("VLM_JAX_COORDINATOR")):
    yield
    return
  _connect(coordinator)
  # The CPU's transport greets on standard output, which is for the results.
  results = os.dup(1)
  os.dup2(2, 1)
  with (
    open(results if leads() else os.devnull, "w") as stream,
    contextlib.redirect_stdout(stream),
  ):
    try:
      gather(None)  # Connections time out if one side comes to them late.
      yield
      gather(None)  # A slow one must not find that the others have gone.
    except (Exception, KeyboardInterrupt) as error:
      # On its way out JAX waits for the others, who may be waiting for us.
      status = 2 if isinstance(error, errors.UserError | OSError) else 1
      timer = threading.Timer(_PARTING_SECONDS, os._exit, [status])
      timer.daemon = True
      timer.start()
      if isinstance(error, jax.errors.JaxRuntimeError) and "Gloo" in str(error):
        raise SystemExit(
          "error: Another process of this run has stopped; see its messages. "
          "Starting all of them again resumes."
        ) from error
      raise


def leads() -> bool:
  """Returns whether this is the process that writes results."""
  return jax.process_index() == 0


def gather[T](value: T) -> list[T]:
  """Returns every process's value."""
  if jax.process_count() == 1:
    return [value]
  content = pickle.dumps(value)
  longest = int(multihost_utils.process_allgather(np.int32(len(content))).max())
  # Each size is compiled once. Unpickling ignores the padding.
  padded = np.frombuffer(content.ljust(1 << longest.bit_length()), np.uint8)
  return [*map(pickle.loads, multihost_utils.process_allgather(padded))]


def on_lead(action: Callable[..., Any], *args: Any) -> None:
  """Has one process act while the rest wait; all of them raise its error."""
  failure = None
  try:
    if leads():
      action(*args)
  except (errors.UserError, OSError) as error:
    failure = error
  if failure := gather(failure)[0]:
    raise failure


@contextlib.contextmanager
def lead_enters(
  manager: Callable[[], contextlib.AbstractContextManager],
) -> Iterator[None]:
  """Holds something, such as a lock, on one process for all."""
  with contextlib.ExitStack() as stack:
    on_lead(lambda: stack.enter_context(manager()))
    yield


def share[T](items: Sequence[T]) -> Sequence[T]:
  """Returns this process's part of some work."""
  return items[jax.process_index() :: jax.process_count()]


def spread[T, U](
  run: Callable[[Sequence[T]], Iterable[U]], items: Sequence[T]
) -> Iterator[U]:
  """Yields what `run(items)` would, with each process running its share.

  `run` gives one result for each item, on its own process's devices.
  """
  own = share(items)
  results = iter(run(own) if own else ())
  if (count := jax.process_count()) == 1:
    yield from results
    return
  for _ in range(0, len(items), _ROUND * count):
    parts = gather(list(itertools.islice(results, _ROUND)))
    for place in range(len(parts[0])):
      yield from (part[place] for part in parts if place < len(part))


def anyone(mesh: jax.sharding.Mesh, flag: bool) -> Any:
  """Starts to find whether any process has a flag; `bool` awaits the answer."""
  if not mesh.is_multi_process:
    return flag
  each = jax.NamedSharding(mesh, jax.P(mesh.axis_names))
  flags = np.full(len(mesh.local_devices), flag)
  return jnp.any(jax.make_array_from_process_local_data(each, flags))
