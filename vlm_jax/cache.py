"""The folder for everything that can be recomputed."""

import os
import pathlib

import jax


def path(name: str) -> pathlib.Path:
  """Returns the path of a subfolder of `VLM_JAX_CACHE`."""
  home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
  root = os.environ.get("VLM_JAX_CACHE") or os.path.join(home, "vlm_jax")
  return pathlib.Path(os.path.abspath(os.path.expanduser(root)), name)


def folder(name: str) -> pathlib.Path:
  """Returns that path, creating the folder if need be."""
  made = path(name)
  made.mkdir(parents=True, exist_ok=True)
  return made


def keep_compiled_programs() -> None:
  """Turns on JAX's persistent compile cache, unless the user has set it up."""
  if jax.config.values["jax_compilation_cache_dir"] is None:
    jax.config.update("jax_compilation_cache_dir", str(folder("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
