"""Makes a process reuse the memory that its compiled programs free."""

import ctypes
import platform

import jax

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def keep_freed() -> None:
  """Changes `malloc` for the whole process, if it computes on a CPU.

  XLA allocates a program's temporaries at every call, and glibc maps large
  blocks afresh each time. Those page faults take up to a third of a step.
  """
  if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
    # Only the first arena can grow without mapping.
    for option, value in (_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1):
      ctypes.CDLL(None).mallopt(option, value)
