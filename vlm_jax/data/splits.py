"""Cuts an evaluation split from training data."""

from collections.abc import Callable, Collection
import hashlib
from typing import TypeVar

from vlm_jax import errors
from vlm_jax.reporting import progress

T = TypeVar("T")


def held_out(
  items: Collection[T], share: float, name: Callable[[T], str], noun: str
) -> set[T]:
  """Chooses by the items' names, so that their order has no say."""
  if len(items) < 2 or not share:
    raise errors.UserError(
      "There is no evaluation split, and none can be cut from the training "
      f"{noun}. Add one, or give two {noun} or more and a data.holdout above 0."
    )
  order = sorted(
    items,
    key=lambda x: hashlib.sha256(name(x).encode(errors="replace")).digest(),
  )
  count = min(max(round(share * len(order)), 1), len(order) - 1)
  progress.say(
    f"There is no evaluation split, so {count} of the {len(order)} training "
    f"{noun} are held out."
  )
  return set(order[:count])
