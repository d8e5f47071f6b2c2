"""Times every job beside PyTorch, and prints a JSON line for each row and peer.

launch/benchmark.sh [ROW ...] [--random_weights]

docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import os
import pathlib
import tempfile
import traceback
from typing import Any, NamedTuple

from benchmarks import common
from benchmarks.speed import distime
from benchmarks.speed import droppath
from benchmarks.speed import kat
from benchmarks.speed import race
from benchmarks.speed import segmentation
from vlm_jax import memory


class _Suite(NamedTuple):
  """Rows that share a model, and so their processes."""

  ours: type[race.Ours]
  theirs: type[race.Theirs]
  jobs: dict[str, str]  # The method that does each row.
  args: tuple = ()
  optional: bool = False  # Whether it runs only when named.


def _segmenter(head: str, classes: int) -> _Suite:
  suffix = "" if classes == 171 else f"_{classes}"
  jobs = {f"{head}_{job}{suffix}": job for job in ("predict", "train")}
  sides = segmentation.Ours, segmentation.Theirs
  return _Suite(*sides, jobs, (head, classes), optional=bool(suffix))


_SUITES = (
  _Suite(
    distime.OurAnswers,
    distime.TheirAnswers,
    {row: row for row in ("ground_4", "ground_1", "caption_1", "caption_8")},
  ),
  _Suite(
    distime.OurTraining, distime.TheirTraining, {"distime_train": "train"}
  ),
  *(_segmenter(head, n) for n in (171, 20) for head in ("zegclip", "clip_rc")),
  _Suite(
    droppath.Ours,
    droppath.Theirs,
    {"droppath_search": "search", "droppath_train": "train"},
  ),
  _Suite(kat.OurIndex, kat.TheirIndex, {"kat_index": "index"}),
  _Suite(
    kat.OurReader,
    kat.TheirReader,
    {"kat_answer": "answer", "kat_train": "train"},
  ),
)


def _run(suite: _Suite, rows: list[str], args: argparse.Namespace) -> None:
  with contextlib.ExitStack() as stack:
    folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["VLM_JAX_CACHE"] = str(folder / "cache")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")

    def start(huge_pages: bool, *made: Any) -> race.Apart:
      os.environ[memory.TUNABLES] = f"glibc.malloc.hugetlb={huge_pages:d}"
      return stack.enter_context(race.Apart(*made))

    ours = start(True, suite.ours, folder, args.random_weights, *suite.args)
    brief, machine = ours.ask("brief"), ours.ask("machine")
    dtype = args.peer_dtype or machine.dtype
    peers = {
      form: start(form == "tuned", suite.theirs, brief, form == "tuned", dtype)
      for form in args.peers
    }
    for row in rows:
      for line in race.race(suite.jobs[row], ours, peers, args.rounds):
        common.report(name=row, **line)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  every = [row for suite in _SUITES for row in suite.jobs]
  forms = ["plain", "tuned"]
  parser.add_argument("rows", nargs="*", choices=every)
  parser.add_argument("--random_weights", action="store_true")
  parser.add_argument("--peers", nargs="+", choices=forms, default=forms)
  parser.add_argument("--peer_dtype", choices=["bfloat16", "float32"])
  parser.add_argument("--rounds", type=int)
  args = parser.parse_args()
  os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share one.
  failed = []
  for suite in _SUITES:
    wanted = args.rows or ([] if suite.optional else every)
    if rows := [row for row in suite.jobs if row in wanted]:
      try:
        _run(suite, rows, args)
      except Exception:  # The other suites are still worth their time.
        traceback.print_exc()
        failed += rows
  if failed:
    raise SystemExit(f"These rows did not all finish: {', '.join(failed)}.")


if __name__ == "__main__":
  main()
