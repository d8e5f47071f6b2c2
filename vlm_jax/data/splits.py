"""Cuts splits from training data."""

from collections.abc import Callable, Collection
import hashlib
import itertools

from vlm_jax import errors
from vlm_jax.reporting import progress


def _shuffled(name: str) -> bytes:
  return hashlib.sha256(name.encode(errors="replace")).digest()


def stratified(
  items: Collection[tuple[str, str]], share: float
) -> set[tuple[str, str]]:
  """Chooses evenly among (class, name) pairs, leaving every class one."""
  order = sorted(items, key=lambda x: (x[0], _shuffled(x[1])))
  chosen, owed = set(), 0.5
  for before, item in itertools.pairwise(order):
    owed += share
    if owed >= 1 and before[0] == item[0]:
      chosen.add(item)
      owed -= 1
  return chosen


def held_out[T](
  items: Collection[T], share: float, name: Callable[[T], str], noun: str
) -> set[T]:
  """Chooses by the items' names, so that their order has no say."""
  if len(items) < 2 or not share:
    raise errors.UserError(
      "There is no evaluation split, and none can be cut from the training "
      f"{noun}. Add one, or give two {noun} or more and a data.holdout above 0."
    )
  order = sorted(items, key=lambda x: _shuffled(name(x)))
  count = min(max(round(share * len(order)), 1), len(order) - 1)
  progress.say(
    f"There is no evaluation split, so {count} of the {len(order)} training "
    f"{noun} are held out."
  )
  return set(order[:count])
