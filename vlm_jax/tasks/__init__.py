"""One package per paper, each with `settings.py` and `task.py`."""

import importlib
import importlib.metadata
import pkgutil
import types

from vlm_jax import errors


def names() -> list[str]:
  """Returns the tasks of this package."""
  return [module.name for module in pkgutil.iter_modules(__path__)]


def module(task: str, part: str) -> types.ModuleType:
  """Imports a part of a task: ours, or one that an installed package declares.

  A stored name can reach no other code.
  """
  if task in names():
    return importlib.import_module(f"{__name__}.{task}.{part}")
  added = importlib.metadata.entry_points(group=__name__)
  if task not in added.names:
    known = ", ".join([*names(), *sorted(added.names)])
    raise errors.UserError(
      f"There is no task {task!r}; the installed tasks are {known}."
    )
  return importlib.import_module(f"{added[task].module}.{part}")
