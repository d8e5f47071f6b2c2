"""Makes new labelled videos by cutting and joining the features of old ones."""

from collections.abc import Mapping, Sequence
import dataclasses

import numpy as np

from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import spans as spans_lib

MAX_PIECES = 3
_MAX_STRETCH = 2


@dataclasses.dataclass(frozen=True)
class Clip:
  """Encoded frames and what happens in them, timed in fractions."""

  visual: np.ndarray  # [T, n, D].
  times: np.ndarray  # [T].
  events: Mapping[str, Sequence[records.Span]]  # By sentence.


def remix(sources: Sequence[Clip], rng: np.random.Generator) -> Clip:
  """Joins a random stretch of each source, at a random speed, in turn.

  A sentence whose event is cut away stays in the result, with no span.
  """
  count = len(sources[0].times)
  inner = rng.choice(count - 1, len(sources) - 1, replace=False) + 1
  edges = [0, *sorted(inner.tolist()), count]
  visual, times = [], []
  events: dict[str, list[records.Span]] = {}
  for source, low, high in zip(sources, edges, edges[1:], strict=False):
    slots = high - low
    most = min(slots * _MAX_STRETCH, count)
    taken = rng.integers(-(-slots // _MAX_STRETCH), most + 1)
    first = rng.integers(count - taken + 1)
    chosen = first + ((np.arange(slots) + 0.5) * taken / slots).astype(int)
    knots = np.array([[first, first + taken], [low, high]]) / count
    visual.append(source.visual[chosen])
    times.append(np.interp(source.times[chosen], *knots))
    for sentence, spans in source.events.items():
      kept = events.setdefault(sentence, [])
      for start, end in np.interp(np.reshape(spans, (-1, 2)), *knots).tolist():
        if ((start <= times[-1]) & (times[-1] <= end)).any() and start < end:
          kept.append((start, end))
  return Clip(
    np.concatenate(visual),
    np.concatenate(times),
    {sentence: spans_lib.joined(spans) for sentence, spans in events.items()},
  )
