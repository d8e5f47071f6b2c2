"""Has a command's large arrays put on huge pages."""

import os
import sys

TUNABLES = "GLIBC_TUNABLES"


def use_huge_pages(module: str) -> None:
  """Restarts the process in place, since glibc reads its settings only once.

  On a CPU, XLA maps a program's temporaries afresh at every call, and faults
  on small pages slow each step. Nothing happens if the user has set the
  tunables, or if `module` is run from within another program.
  """
  alone = sys.orig_argv[1:] in (sys.argv, ["-m", module, *sys.argv[1:]])
  if alone and sys.platform == "linux" and TUNABLES not in os.environ:
    environment = os.environ | {TUNABLES: "glibc.malloc.hugetlb=1"}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
