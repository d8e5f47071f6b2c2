"""Tests for the restart with huge pages."""

import os
import subprocess
import sys

import pytest

from vlm_jax import memory

PROGRAM = """
import os, sys
from vlm_jax import memory
memory.use_huge_pages("program")
print(os.environ.get(memory.TUNABLES), sys.argv[-1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Needs Linux.")
@pytest.mark.parametrize(
  "start, given, expected",
  [
    (["-m", "program"], None, "glibc.malloc.hugetlb=1"),
    (["program.py"], None, "glibc.malloc.hugetlb=1"),
    (["program.py"], "", ""),
    (["-c", "import program"], None, None),
  ],
)
def test_only_a_program_of_its_own_restarts(tmp_path, start, given, expected):
  (tmp_path / "program.py").write_text(PROGRAM)
  env = os.environ | {memory.TUNABLES: given}
  printed = subprocess.check_output(
    [sys.executable, *start, "a 'b'"],
    cwd=tmp_path,
    env={name: value for name, value in env.items() if value is not None},
    text=True,
  )
  assert printed == f"{expected} a 'b'\n"
