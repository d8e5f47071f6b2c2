"""Captioners, which say in a sentence what each view of a video shows."""

from collections.abc import Callable, Sequence
import functools
import re

from vlm_jax import configuration
from vlm_jax import sharding
from vlm_jax.backbones import endpoint as endpoint_lib
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import engine
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime import settings
from vlm_jax.tasks.distime import task
from vlm_jax.training import protocol

Captioner = Callable[[Sequence[records.View]], Sequence[str]]

_PROMPT = "Describe the main action in one short sentence."
_REMOTE_FRAMES, _REMOTE_WIDTH = 4, 512


def _first_sentence(text: str) -> str:
  return re.split(r"(?<=[.!?])\s", " ".join(text.split()))[0].rstrip(".")


class Local:
  """A pretrained video language model, fetched at its first use."""

  def __init__(self, backbone: str) -> None:
    self._backbone = backbone

  @functools.cached_property
  def _engine(self) -> engine.Engine:
    config = settings.get_config()
    configuration.override(
      config,
      {
        "model.backbone": self._backbone,
        "model.prompts": "untimed",
        "model.num_frames": 2,
        "model.frame_size": 0,
        "model.token_side": 0,
        "model.lora.rank": 0,
        "model.evidence": False,
        "data.cache_features": False,
        "predict.max_new_tokens": 40,
      },
    )
    mesh = sharding.local_mesh()
    base = task.DisTime(config, mesh, protocol.Start())
    return base.engine(base.init())

  def __call__(self, views: Sequence[records.View]) -> list[str]:
    prompt = self._engine.prompter.dialogue([(_PROMPT,)])
    replies = self._engine.generate([(views, [prompt])])
    return [_first_sentence("".join(reply.texts)) for [reply] in replies]


def remote(endpoint: endpoint_lib.Endpoint) -> Captioner:
  """Returns a captioner that sends a few frames of each view to a server."""

  def caption(views: Sequence[records.View]) -> list[str]:
    path = views[0].video.path
    aspect = video_lib.probe(path).aspect
    size = [
      max(round(_REMOTE_WIDTH * min(x, 1)), 1) for x in (aspect, 1 / aspect)
    ]
    sentences = []
    for view in views:
      times = sampling.frame_times(view, _REMOTE_FRAMES)
      frames = video_lib.read_frames(path, times, (size[0], size[1]))
      sentences.append(
        _first_sentence(endpoint.complete(_PROMPT, list(frames)))
      )
    return sentences

  return caption
