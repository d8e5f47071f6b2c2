"""Chooses the dtype of matrix products for the hardware."""

import functools
import pathlib

import jax


@functools.cache
def resolve(dtype: str) -> str:
  """Replaces "auto" by bfloat16, or by float32 where that is faster."""
  if dtype != "auto":
    return dtype
  if jax.default_backend() != "cpu":
    return "bfloat16"
  # Other processors emulate bfloat16, at half the speed of float32.
  info = pathlib.Path("/proc/cpuinfo")
  native = info.exists() and "avx512_bf16" in info.read_text()
  return "bfloat16" if native else "float32"
