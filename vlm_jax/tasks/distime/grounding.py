"""What a grounder is: anything that finds queries in views of a video."""

from collections.abc import Iterable, Iterator, Sequence
import dataclasses
from typing import Any, Protocol

import jax
import numpy as np

from vlm_jax.tasks.distime import ranking
from vlm_jax.tasks.distime import records

# Views of one video, in order and not overlapping, and queries for each.
Request = tuple[Sequence[records.View], Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Found:
  """Where one query was found."""

  spans: np.ndarray  # [K, 3]: start and end in seconds, and confidence.
  view: records.View
  boundaries: np.ndarray | None  # [2, A], chances of start and end in the view.
  relevance: np.ndarray | None  # Log-odds for equal parts of the view.
  scan: np.ndarray | None = None  # The same for the whole of a long video.


class Grounder(Protocol):
  def ground(self, requests: Iterable[Request]) -> Iterator[list[Found]]:
    """Yields one list for each view, with one item for each query."""


def summarise(reading: ranking.Reading, count: int) -> dict[str, Any]:
  """Returns, on the device, the little that `found` needs of a reading."""
  logits = reading.logits
  return dict(
    spans=ranking.rank(reading, count),
    boundaries=None if logits is None else jax.nn.softmax(logits),
    relevance=reading.relevance,
  )


def in_seconds(view: records.View, spans: np.ndarray) -> np.ndarray:
  """Converts ranked spans [K, 3] from fractions of a view."""
  spans = spans.astype(np.float64)
  spans[:, :2] = np.minimum(view.seconds(spans[:, :2]), view.end)
  return spans


def found(view: records.View, summary: dict[str, Any]) -> Found:
  spans = summary["spans"][summary["spans"][:, 2] >= 0]
  return Found(
    in_seconds(view, spans), view, summary["boundaries"], summary["relevance"]
  )
