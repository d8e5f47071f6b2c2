"""The folder for everything that can be recomputed."""

import os
import pathlib

import jax


def folder(name: str) -> pathlib.Path:
  """Returns a subfolder of `VLM_JAX_CACHE`, creating it if need be."""
  home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
  root = os.environ.get("VLM_JAX_CACHE") or os.path.join(home, "vlm_jax")
  path = pathlib.Path(root).expanduser().absolute() / name
  path.mkdir(parents=True, exist_ok=True)
  return path


def keep_compiled_programs() -> None:
  """Turns on JAX's persistent compile cache, unless the user has set it up."""
  if jax.config.values["jax_compilation_cache_dir"] is None:
    jax.config.update("jax_compilation_cache_dir", str(folder("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
