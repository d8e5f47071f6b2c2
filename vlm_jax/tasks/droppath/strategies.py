"""Fusion strategies: the branches that each block keeps, and their spelling."""

from collections.abc import Sequence
import dataclasses
import re

from vlm_jax import errors
from vlm_jax.tasks.droppath import architectures

Bits = tuple[bool, ...]  # One for each layer that a block reads.

UNIFORM = ("S", "ST", "S+ST")
_PART = re.compile(r"(ST?)(?::([01]+))?")

# The paper's choices by stage. A stage of 23 blocks has its own runs.
_OPT = {
  ("opt_something", "resnet"): "F F ST F",
  ("opt_kinetics", "resnet"): "F F ST F",
  ("opt_something", "mobilenet"): "F F ST ST F F",
  ("opt_kinetics", "mobilenet"): "F S F S ST F",
}
_LONG_STAGE = {
  "opt_something": ["ST"] + ["F"] * 9 + ["ST"] * 13,
  "opt_kinetics": ["S"] * 5 + ["F"] * 10 + ["S"] * 4 + ["ST"] * 4,
}


@dataclasses.dataclass(frozen=True, order=True)
class Choice:
  """What one block keeps."""

  s: Bits
  t: Bits
  out: bool = True  # Only a dense layer may drop its last convolution.

  @property
  def kind(self) -> str:
    """One of S, ST, S+ST, none and off."""
    kept = ["S"] * any(self.s) + ["ST"] * any(self.t)
    return ("+".join(kept) or "none") if self.out else "off"

  def __str__(self) -> str:
    parts = [
      name if all(bits) else f"{name}:{''.join(str(int(b)) for b in bits)}"
      for name, bits in (("S", self.s), ("ST", self.t))
      if any(bits)
    ]
    return "+".join(parts) or self.kind


Strategy = tuple[Choice, ...]


def choice(
  block: architectures.Block,
  s: Sequence[bool],
  t: Sequence[bool],
  out: bool = True,
) -> Choice:
  """Returns a choice in its one form; a single bit stands for all layers."""
  count = len(block.inputs)
  s, t = (
    tuple(bool(b and out) for b in bits) * (count // len(bits))
    for bits in (s, t)
  )
  return Choice(s, t, bool(out))


def text(strategy: Strategy) -> str:
  return ",".join(map(str, strategy))


def _read(word: str, block: architectures.Block) -> Choice:
  kept = {"S": [False], "ST": [False]}
  if word in ("NONE", "OFF"):
    if block.required:
      raise ValueError("would cut the network in two")
    if word == "OFF" and block.kind != "dense":
      raise ValueError("is for dense layers; use none")
    return choice(block, [False], [False], word == "NONE")
  for part in ("S+ST" if word == "F" else word).split("+"):
    if not (match := _PART.fullmatch(part)):
      raise ValueError("is not S, ST, S+ST, none or off")
    bits = [bit == "1" for bit in match[2] or "1"]
    if len(bits) not in (1, len(block.inputs)) or not any(bits):
      raise ValueError(f"needs {len(block.inputs)} digits, not all 0")
    kept[match[1]] = bits
  return choice(block, kept["S"], kept["ST"])


def _opt(name: str, architecture: architectures.Architecture) -> list[str]:
  if (name, architecture.family) not in _OPT:
    raise errors.UserError(
      f"The paper gives no {name} strategy for a {architecture.family}; run "
      "`search` to find one."
    )
  words = []
  for stage, word in enumerate(_OPT[name, architecture.family].split()):
    depth = sum(block.stage == stage for block in architecture.blocks)
    words += _LONG_STAGE[name] if depth == 23 else [word] * depth
  return words


def parse(written: str, architecture: architectures.Architecture) -> Strategy:
  """Reads `text`'s form, one word for all blocks, or the name of an Opt."""
  blocks, words = architecture.blocks, "".join(written.split()).split(",")
  if words[0].lower() in _LONG_STAGE:
    words = _opt(words[0].lower(), architecture)
  if len(words) not in (1, len(blocks)):
    raise errors.UserError(
      f"model.strategy has {len(words)} entries; give one, or {len(blocks)}."
    )
  strategy = []
  for block, word in zip(blocks, words * len(blocks), strict=False):
    try:
      strategy.append(_read(word.upper(), block))
    except ValueError as error:
      raise errors.UserError(
        f"In model.strategy, {word!r} for {block.source} {error}."
      ) from error
  return tuple(strategy)
