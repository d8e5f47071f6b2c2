"""The command line: `python -m vlm_jax.main [COMMAND] FLAGS`."""

import argparse
from collections.abc import Sequence
import importlib
import json
import os
import sys
from typing import Any, NoReturn

from vlm_jax import errors
from vlm_jax import memory

_FLAGS: dict[str, dict[str, Any]] = {
  "config": dict(metavar="FILE.py[:VARIANT]", help="a recipe"),
  "model": dict(help="a model/ folder written by train, or a release's id"),
  "workdir": dict(help="where results go; by default under runs/"),
  "dry_run": dict(
    nargs="?",
    const=0,
    type=int,
    metavar="DEVICES",
    help="print a step's memory and FLOPs, here or on simulated devices",
  ),
  "input": dict(
    action="append", metavar="PATH", help="what to read; repeatable"
  ),
  "query": dict(
    action="append", default=[], help="a text, or a class; repeatable"
  ),
  "mode": dict(help="for DisTime: ground (default), caption, answer or chat"),
  "option": dict(
    action="append", help="a choice, for --mode=answer or KAT; repeatable"
  ),
  "span": dict(
    action="append",
    metavar="START-END",
    help="fills the next {span} in the query of --mode=chat; repeatable",
  ),
  "benchmark": dict(help="such as qvhighlights"),
  "predictions": dict(action="append", metavar="FILE", help="a submission"),
  "references": dict(action="append", metavar="FILE", help="the annotations"),
  "captioner": dict(
    metavar="MODEL", help="a backbone, or the endpoint's model"
  ),
  "endpoint": dict(
    metavar="URL", help="an OpenAI-compatible server to caption"
  ),
  "sentences": dict(
    metavar="FILE", help="events to ground, in place of captions"
  ),
  "scorer": dict(metavar="MODEL", help="a SigLIP model"),
  "output": dict(metavar="PATH", help="where to write"),
  "port": dict(type=int, help="by default, the first free one from 7860"),
}

# Each command's module, summary and flags. A "!" marks a required flag.
_COMMANDS = {
  "train": (
    "train",
    "train, evaluate, export and report; run again, it resumes (default)",
    "config! model workdir dry_run",
  ),
  "eval": (
    "evaluate",
    "score a model on the config's evaluation split",
    "config! model workdir",
  ),
  "predict": (
    "predict",
    "run on your own files",
    "model config input! query output mode option span",
  ),
  "demo": (
    "demo",
    "try a model in a browser on this machine",
    "model config port",
  ),
  "score": (
    "score",
    "score anyone's predictions on a benchmark",
    "benchmark! predictions! references!",
  ),
  "prepare": (
    "prepare",
    "pack the config's dataset as TFDS ArrayRecord",
    "config! output!",
  ),
  "annotate": (
    "annotate",
    "label raw videos with events and their spans",
    "input! output! model captioner endpoint sentences scorer",
  ),
  "search": (
    "search",
    "sample and rank the fusion strategies of a DropPath template",
    "config! model workdir",
  ),
  "index": (
    "index",
    "encode a knowledge base for KAT",
    "config! input! output!",
  ),
  "merge": (
    "merge",
    "write a model's backbone, adapters merged, for transformers",
    "model! output!",
  ),
}


class _Parser(argparse.ArgumentParser):
  def error(self, message: str) -> NoReturn:
    raise errors.UserError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
  parser = _Parser(prog="vlm-jax", description="Vision-language models in JAX.")
  commands = parser.add_subparsers(metavar="COMMAND", required=True)
  for name, (module, summary, flags) in _COMMANDS.items():
    command = commands.add_parser(
      name,
      help=summary,
      description=summary,
      epilog="--config.KEY=VALUE changes one setting." * ("config" in flags),
      allow_abbrev=False,
    )
    command.set_defaults(module=module)
    for flag in flags.split():
      key = flag.rstrip("!")
      command.add_argument(f"--{key}", required=key != flag, **_FLAGS[key])
  return parser


def _parse(argv: list[str]) -> argparse.Namespace:
  if argv and argv[0].startswith("--") and argv[0] != "--help":
    argv.insert(0, "train")
  rest, overrides = [], {}
  while argv:
    word = argv.pop(0)
    if not word.startswith("--config."):
      rest.append(word)
      continue
    key, equals, value = word.removeprefix("--config.").partition("=")
    if not equals:
      value = argv.pop(0) if argv and not argv[0].startswith("--") else "True"
    overrides[key] = value
  args = _parser().parse_args(rest)
  if overrides and "config" not in args:
    raise errors.UserError("This command takes no --config.KEY settings.")
  args.overrides = overrides
  return args


def _run(args: argparse.Namespace) -> None:
  from vlm_jax import processes  # Imports JAX, which `--help` does not need.

  with processes.joined():
    alone = args.module in ("prepare", "merge", "demo")
    if alone and len(processes.gather(None)) > 1:
      raise errors.UserError(f"Run `{args.module}` as one process.")
    command = importlib.import_module(f"vlm_jax.commands.{args.module}")
    for result in command.run(args):
      print(json.dumps(result), flush=True)


def main(argv: Sequence[str] | None = None) -> int:
  """Runs a command, and prints its results as JSON Lines."""
  # Silences the notice that PyTorch is absent; we do not need it.
  os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
  try:
    _run(_parse(list(sys.argv[1:] if argv is None else argv)))
  except (errors.UserError, OSError) as error:
    print(f"error: {error}", file=sys.stderr)
    return 2
  except KeyboardInterrupt:
    return 130
  return 0


def start() -> NoReturn:
  """Is the whole process, as `vlm-jax` and `python -m` run it."""
  memory.use_huge_pages("vlm_jax.main")
  sys.exit(main())


if __name__ == "__main__":
  start()
