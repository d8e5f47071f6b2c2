"""Messages and progress bars, on standard error."""

from collections.abc import Iterable
import sys
from typing import Any

import tqdm


def say(message: str) -> None:
  tqdm.tqdm.write(message, file=sys.stderr)


def counted(count: float, one: str, many: str | None = None) -> str:
  """Returns such words as "1 video" and "2 videos"."""
  return f"{count} {one if count == 1 else many or f'{one}s'}"


def bar(items: Iterable | None, title: str, **options: Any) -> tqdm.tqdm:
  """Returns a bar with the time left; quick jobs show none."""
  # A log file gets a line now and then, not ten a second.
  interval = 0.2 if sys.stderr.isatty() else 20
  return tqdm.tqdm(
    items, title, delay=1, mininterval=interval, maxinterval=60, **options
  )
