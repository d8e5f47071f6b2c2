"""One package per paper, each with `settings.py` and `task.py`."""

import importlib
import pkgutil
import types

from vlm_jax import errors


def names() -> list[str]:
  return [module.name for module in pkgutil.iter_modules(__path__)]


def module(task: str, part: str) -> types.ModuleType:
  """Imports a part of a task. A stored name can reach no other code."""
  if task not in names():
    raise errors.UserError(
      f"There is no task {task!r}; the tasks are {', '.join(names())}."
    )
  return importlib.import_module(f"{__name__}.{task}.{part}")
