"""DisTime's rows: the default config's backbone, or a random DisTime-1B."""

import dataclasses
import pathlib
import shutil
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import common
from benchmarks import full_size
from benchmarks.speed import race
from benchmarks.speed import stepper
from benchmarks.speed import torch_distime
from vlm_jax import cache
from vlm_jax import loading
from vlm_jax.data import pipeline
from vlm_jax.data import video as video_lib
from vlm_jax.tasks.distime import engine
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime.datasets import scenes

_QUERIES = (
  "a person opens the door and walks into the room",
  "someone pours water into a glass",
  "the man sits down on a chair by the window",
  "a woman starts to laugh",
)
_SPANS = ((0.1, 0.4), (0.3, 0.55), (0.5, 0.9), (0.05, 0.7))
_TOKENS = 32  # Of every caption: neither side heeds the stop token.
_EPOCHS, _TRAINING_VIDEOS = 3, 2
_SETTINGS = stepper.SETTINGS | {
  "model.evidence": False,
  "model.lora.dropout": 0,
  "loss.summed_dfl": False,
  "data.name": "moments",
  "data.remix": 0,
  "data.jitter": False,
  "data.cache_features": True,
  "predict.max_new_tokens": _TOKENS,
  "batch_size": 1,
  "remat": False,
}


@dataclasses.dataclass(frozen=True)
class _Brief:
  config: str
  settings: dict[str, Any]
  added: dict[str, np.ndarray]  # The weights that the backbone lacks.
  views: list[records.View]


def _forget_features() -> None:
  shutil.rmtree(cache.folder("features"))


def _write_videos(folder: pathlib.Path) -> list[records.View]:
  """Writes eight videos; the first few are a training set, the last `val`."""
  rng, views, rows = np.random.default_rng(0), [], []
  (folder / "videos").mkdir(parents=True)
  for index in range(8):
    path = folder / "videos" / f"{index}.mp4"
    video_lib.write(path, scenes.render(*scenes.script(rng), rng), scenes.FPS)
    views.append(view := records.View.whole(records.Video.open(path)))
    rows += [
      dict(
        qid=f"{index}_{number}",
        vid=path.stem,
        query=query,
        relevant_windows=[[x * view.end for x in _SPANS[number]]],
      )
      for number, query in enumerate(_QUERIES)
    ]
  common.write_lines(folder / "train.jsonl", rows[: 4 * _TRAINING_VIDEOS])
  common.write_lines(folder / "val.jsonl", rows[-4:])
  return views


class _Ours(race.Ours):
  def __init__(self, folder: pathlib.Path, random_weights: bool) -> None:
    super().__init__()
    self._views = _write_videos(folder / "data")
    config = common.config("distime")
    settings = _SETTINGS | {"data.root": str(folder / "data")}
    if random_weights:
      full_size.describe_internvl(folder, "1b", _QUERIES)
      full_size.add_weights(folder, transformers.AutoModelForImageTextToText)
      config += ":charades_sta"
      settings["model.backbone"] = str(folder)
    self._setup = loading.setup(config, None, settings, train=True)
    self._task: Any = self._setup.task
    self._params, rng = self._task.init(), np.random.default_rng(0)
    for path, x in self._params.items():
      if "lora_b" in path:  # At zero, a peer that dropped it would still agree.
        self._params[path] = x + 0.01 * rng.standard_normal(x.shape, np.float32)
    self._described = config, settings

  def brief(self) -> _Brief:
    added = {
      path: np.asarray(x)
      for path, x in self._params.items()
      if "/lora_" in path or not path.startswith("backbone/")
    }
    return _Brief(*self._described, added, self._views)

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    if job.startswith("caption"):
      same = np.equal(ours, theirs)
      # In bfloat16 one near tie changes all that follows it.
      assert same.all() if exact else same[:, 0].mean() >= 0.5, (ours, theirs)
    else:
      rtol, atol = (1e-3, 1e-4) if exact else (0.03, 0.02)
      np.testing.assert_allclose(ours[: len(theirs)], theirs, rtol, atol)


class OurAnswers(_Ours):
  def __init__(self, *args: Any) -> None:
    super().__init__(*args)
    task = self._task
    self._predictor = task.predictor(self._params)
    programs = engine.Programs(task.model, -1, task.config.predict)
    generate, self._said = programs.generate, []

    def recorded(*args: Any) -> Any:
      self._said.append(out := generate(*args))
      return out

    programs.generate = recorded
    self._engine = dataclasses.replace(
      task.engine(self._params), programs=programs
    )

  def _ground(self, count: int) -> np.ndarray:
    _forget_features()
    view = self._views[0]
    found = self._predictor.predict(view.video.path, _QUERIES[:count])
    return np.array([each["spans"][0][:2] for each in found]) / view.end

  def ground_4(self) -> np.ndarray:
    return self._ground(4)

  def ground_1(self) -> np.ndarray:
    return self._ground(1)

  def _caption(self, count: int) -> np.ndarray:
    prompter = self._task.prompter
    prompt = prompter.dialogue([(prompter.wording.caption,)])
    self._said.clear()
    list(self._engine.generate(([v], [prompt]) for v in self._views[:count]))
    return np.concatenate([out.tokens for out in self._said])[:count, 0]

  def caption_1(self) -> np.ndarray:
    return self._caption(1)

  def caption_8(self) -> np.ndarray:
    return self._caption(8)


class OurTraining(_Ours):
  def __init__(self, *args: Any) -> None:
    super().__init__(*args)
    self._step = stepper.Stepper(self._setup, self._params, self._task.loss)

  def train(self) -> list[float]:
    """Returns each video's loss in the last epoch."""
    _forget_features()
    self._task.read(train=True)
    examples = self._task.examples(self._params)
    examples.warm()
    steps = range(_EPOCHS * examples.per_epoch)
    losses = {
      batch["id"].item(): self._step(batch["inputs"])["loss"]
      for batch in pipeline.training_batches(
        examples.dataset, 1, steps, np.arange(1)
      )
    }
    return [float(losses[index]) for index in sorted(losses)]


class _Theirs(race.Theirs):
  """If plain, decodes and encodes the video for each query, and runs it alone.

  If tuned, encodes it once, and packs its queries behind one copy of it.
  """

  def __init__(self, brief: _Brief, *form: Any) -> None:
    super().__init__(*form)
    self._task: Any = loading.setup(brief.config, None, brief.settings).task
    self._views = brief.views
    self._model = torch_distime.DisTime(self._task, brief.added, self.dtype)
    self._model.to(self.device)
    self.compile(*self._model.blocks())

  def _encode(self, view: records.View) -> torch.Tensor:
    times = sampling.frame_times(view, self._task.config.model.num_frames)
    size = self._task.frame_shape[0]
    frames = video_lib.read_frames(view.video.path, times, size)
    return self._model.features(frames)

  def _groups(self, dialogues: list) -> list[list]:
    return [dialogues] if self.tuned else [[each] for each in dialogues]


class TheirAnswers(_Theirs):
  def __init__(self, *args: Any) -> None:
    super().__init__(*args)
    self._model.requires_grad_(False)
    if self.tuned:
      self._model.merge_adapters()
    self._visual: list[torch.Tensor] = []

  def _ground(self, count: int) -> list[list[float]]:
    asked = [*map(self._task.prompter.asking, _QUERIES[:count])]
    return [
      span
      for group in self._groups(asked)
      for span in self._model.ground(self._encode(self._views[0]), group)
    ]

  def ground_4(self) -> list[list[float]]:
    return self._ground(4)

  def ground_1(self) -> list[list[float]]:
    return self._ground(1)

  def _caption(self, count: int) -> np.ndarray:
    prompter = self._task.prompter
    prompt = prompter.dialogue([(prompter.wording.caption,)])
    visual = self._visual[:count]
    return self._model.generate(visual, prompt, _TOKENS, static=self.tuned)

  def warm(self, job: str) -> race.Warm:
    if job.startswith("caption"):  # Ours has its features cached too.
      wanted = self._views[len(self._visual) : int(job[-1])]
      self._visual += map(self._encode, wanted)
    return super().warm(job)

  def caption_1(self) -> np.ndarray:
    return self._caption(1)

  def caption_8(self) -> np.ndarray:
    return self._caption(8)


class TheirTraining(_Theirs):
  def __init__(self, *args: Any) -> None:
    super().__init__(*args)
    self._trained = [p for p in self._model.parameters() if p.requires_grad]
    self._optimizer = torch.optim.AdamW(self._trained, 0.0, fused=True)

  def share(self, job: str) -> float:
    return 1.0 if self.tuned else 1 / (_EPOCHS * _TRAINING_VIDEOS)

  def _step(self, view: records.View, visual: Any = None) -> torch.Tensor:
    dialogues = [
      self._task.prompter.moment(query, span, [span])
      for query, span in zip(_QUERIES, _SPANS, strict=True)
    ]
    self._optimizer.zero_grad()
    total: Any = 0.0
    for group in self._groups(dialogues):
      frames = self._encode(view) if visual is None else visual
      loss = self._model.loss(frames, group) / len(dialogues)
      loss.backward()
      total += loss.detach()
    torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
    self._optimizer.step()
    return total

  def train(self) -> list[float]:
    if not self.tuned:
      return [float(self._step(self._views[0]))]
    views = self._views[:_TRAINING_VIDEOS]
    visual = [*map(self._encode, views)]
    for _ in range(_EPOCHS):
      losses = [*map(self._step, views, visual, strict=True)]
    return [*map(float, losses)]
