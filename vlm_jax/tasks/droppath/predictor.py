"""Names the action in a video, from several clips of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
import functools
from typing import Any, ClassVar

import jax
import numpy as np
from scipy import special

from vlm_jax import errors
from vlm_jax.backbones import weights
from vlm_jax.data import arrays
from vlm_jax.data import pipeline
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.training import protocol

_LABELS = 5
_BATCH_PIXELS = 2**20  # A CPU's batch; fewer leave its last layers idle.


def map_clips(
  run: Callable[[jax.Array], jax.Array],
  cutter: clips.Cutter,
  sources: Iterable[clips.Source],
  count: int,
  mesh: jax.sharding.Mesh,
) -> Iterator[np.ndarray]:
  """Yields, for each video, the stacked results of `count` of its clips."""
  each = pipeline.ahead(lambda source: cutter.evenly(source, count), sources)
  pixels = _BATCH_PIXELS * (1 if jax.default_backend() == "cpu" else 16)
  results = pipeline.map_batched(
    run,
    np.stack,
    (clip for own in each for clip in own),
    mesh,
    int(np.clip(pixels // (cutter.frames * cutter.size**2), 1, 8)),
  )
  for group in zip(*[results] * count, strict=True):
    yield np.stack([result for _, result in group])


@functools.partial(jax.jit, static_argnums=0)
def _logits(network: network_lib.Network, params: Any, batch: jax.Array) -> Any:
  return network.apply({"params": weights.unflatten(params)}, batch)


class Predictor:
  """A model ready for a user's own videos. Nothing in it is random."""

  form: ClassVar[protocol.Form] = protocol.Form("video")

  def __init__(
    self,
    network: network_lib.Network,
    params: protocol.Params,
    classes: Sequence[str],
    cutter: clips.Cutter,
    mesh: jax.sharding.Mesh,
    *,
    fps: float,
    count: int,
  ) -> None:
    self._run = functools.partial(_logits, network, params)
    self._classes, self._cutter, self._mesh = classes, cutter, mesh
    self._fps, self._count = fps, count

  def labels(self, sources: Iterable[clips.Source]) -> Iterator[list[list]]:
    """Yields each video's likeliest classes, with their mean chances."""
    for logits in map_clips(
      self._run, self._cutter, sources, self._count, self._mesh
    ):
      chances = special.softmax(logits, -1).mean(0)
      best = np.argsort(-chances, kind="stable")[:_LABELS]
      yield [[self._classes[i], round(float(chances[i]), 6)] for i in best]

  def predict(
    self,
    inputs: protocol.Inputs,
    queries: str | Sequence[str] = (),
    *,
    output: protocol.Path | None = None,
    fps: float | None = None,
    **options: Any,
  ) -> list[dict[str, Any]]:
    """Classifies files, folders of frames, or arrays with their `fps`."""
    extra = [*options] + ["query"] * bool(queries) + ["output"] * bool(output)
    if extra:
      raise errors.UserError(f"A DropPath model takes no {extra[0]}.")
    with arrays.videos(inputs, fps) as (names, paths):
      sources = [clips.probe(path, self._fps) for path in paths]
      return [
        dict(input=name, query=None, labels=labels)
        for name, labels in zip(names, self.labels(sources), strict=True)
      ]
