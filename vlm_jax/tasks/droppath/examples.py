"""The training stream: augmented clips, and whether their gates are on."""

from collections.abc import Sequence
import dataclasses
from typing import Any

import ml_collections
import numpy as np

from vlm_jax.tasks.droppath import clips
from vlm_jax.training import protocol


@dataclasses.dataclass(frozen=True)
class Stream:
  config: ml_collections.ConfigDict
  cutter: clips.Cutter
  videos: Sequence[tuple[clips.Source, int]]  # Each with its class.
  flips: bool

  def _example(self, item: tuple[int, int], rng: np.random.Generator) -> Any:
    (place, index), config, count = item, self.config, len(self.videos)
    clip = self.cutter.at_random(
      self.videos[index][0],
      rng,
      config.data.crop,
      config.data.scales,
      self.flips,
    )
    gated = (
      place >= config.loss.ungated_epochs * count and not config.model.strategy
    )
    label = np.int32(self.videos[index][1])
    return {"id": index, "inputs": dict(clip=clip, label=label, gated=gated)}

  def examples(self) -> protocol.Examples:
    import grain  # Slow to import, and prediction does not need it.

    count, seed = len(self.videos), self.config.seed
    order = grain.MapDataset.range(count).shuffle(seed).repeat()
    placed = order.map_with_index(lambda place, index: (place, index))
    return protocol.Examples(
      placed.random_map(self._example, seed=seed),
      count,
      lambda index: str(self.videos[index][0].path),
    )
