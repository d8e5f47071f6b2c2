"""The training stream: augmented clips, and whether their gates are on."""

from collections.abc import Sequence
import dataclasses
from typing import Any

import ml_collections
import numpy as np

from vlm_jax.tasks.droppath import clips
from vlm_jax.training import protocol

# Grey levels. Frames of one place differ by up to 30, and of two by 45 or more.
_SAME_SCENE = 40


def on_another_scene(
  clip: np.ndarray, still: np.ndarray, share: float
) -> np.ndarray:
  """Moves a clip's mean frame towards a still, and keeps its motion.

  From a few videos a network learns their rooms sooner than their actions.
  Where the room is the same, this would only hide the actor.
  """
  shift = still - clip.mean(0, dtype=np.float32)
  if np.abs(shift).mean() < _SAME_SCENE:
    return clip
  return np.clip(clip + share * shift, 0, 255).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class Stream:
  config: ml_collections.ConfigDict
  cutter: clips.Cutter
  videos: Sequence[tuple[clips.Source, int]]  # Each with its class.
  flips: bool

  def _clip(
    self, index: Any, frames: int, rng: np.random.Generator
  ) -> np.ndarray:
    data, cutter = (
      self.config.data,
      dataclasses.replace(self.cutter, frames=frames),
    )
    return cutter.at_random(
      self.videos[index][0], rng, data.crop, data.scales, self.flips
    )

  def _example(self, item: tuple[int, int], rng: np.random.Generator) -> Any:
    (place, index), config, count = item, self.config, len(self.videos)
    clip = self._clip(index, self.cutter.frames, rng)
    if rng.random() < config.data.swap_scenes:
      still = self._clip(rng.integers(count), 1, rng)
      clip = on_another_scene(clip, still, rng.uniform(0.5, 1))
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
