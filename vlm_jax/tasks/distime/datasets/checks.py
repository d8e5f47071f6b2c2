"""Matches records with their videos, and refuses what cannot be right."""

from collections.abc import Sequence
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import pipeline
from vlm_jax.data import video as video_lib
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import records

# Annotators round; a span that ends this little past the video is not counted.
_ROUNDING = 0.01


def check_record(item: Any) -> None:
  """Checks what can be checked without the video."""
  for start, end in (*item.spans, getattr(item, "clip", None) or (0, 0)):
    if end < start:
      raise errors.UserError(
        f"{item.place}: the span {start:g} to {end:g} ends before it starts."
      )
  texts = [getattr(item, name, "-") for name in ("query", "question")]
  if not all((*texts, *getattr(item, "sentences", ()))):
    raise errors.UserError(f"{item.place}: the query is empty.")


def _check_times(item: Any, video: records.Video, split: str) -> None:
  view = records.View.of(video, getattr(item, "clip", None))
  if (length := view.end - view.start) <= 0:
    raise errors.UserError(
      f"{item.place}: its clip holds none of {video.path}."
    )
  for start, end in item.spans if split == "train" else ():
    if start >= length or (start < 0 and end <= 0):
      raise errors.UserError(
        f"{item.place}: the span {start:g} to {end:g} lies outside "
        f"{video.path}, which lasts {length:.2f} s. Are the times in seconds?"
      )


def _aliases(name: str) -> tuple[str, ...]:
  # ActivityNet's names carry a "v_" that many copies of the files lack, and
  # TACoS's files add their camera.
  stem = pathlib.PurePath(name).stem
  bare = (
    stem
    if pathlib.PurePath(name).suffix.lower() in video_lib.SUFFIXES
    else name
  )
  return bare, bare.removeprefix("v_"), f"v_{bare}", f"{bare}-cam-002"


def _opened(path: pathlib.Path) -> records.Video | errors.UserError:
  try:
    return records.Video.open(path)
  except errors.UserError as error:
    return error


def resolve(
  items: Sequence[Any], folder: pathlib.Path, split: str, *, skip_invalid: bool
) -> tuple[records.Split, dict[str, int]]:
  """Returns the records by video, and counts of those that are odd."""
  index = folders.Index.of(folder, video_lib.SUFFIXES)
  problems: list[errors.UserError] = []
  by_path: dict[pathlib.Path, list] = {}
  for item in items:
    try:
      check_record(item)
      path = index.find(item.place, item.video, *_aliases(item.video))
      by_path.setdefault(path, []).append(item)
    except errors.UserError as error:
      problems.append(error)

  found: records.Split = {}
  overruns = 0
  # A fault in the text is reported without waiting for the videos.
  paths = [] if problems and not skip_invalid else list(by_path)
  opened = pipeline.read_all(_opened, paths, "Checking videos")
  for path, video in zip(paths, opened, strict=True):
    for item in by_path[path]:
      try:
        if isinstance(video, errors.UserError):
          raise video
        _check_times(item, video, split)
      except errors.UserError as error:
        problems.append(error)
        continue
      found.setdefault(video, []).append(item)
      overruns += sum(end > video.duration + _ROUNDING for _, end in item.spans)

  if problems and not (skip_invalid and found):
    setting = "train" if split == "train" else "all"
    others = f" {len(problems)} examples have a fault." * (len(problems) > 1)
    way_out = (
      f" --config.data.skip_invalid={setting} leaves faulty examples out."
    )
    raise errors.UserError(
      f"{problems[0]}{others}{way_out * (not skip_invalid)}"
    )
  for problem in problems:
    progress.say(f"Left out: {problem}")
  if overruns:
    fate = "clipped" if split == "train" else "scored as given"
    progress.say(
      f"{overruns} {split} span(s) overrun their video and are {fate}."
    )
  counts = {"overrunning_spans": overruns}
  return found, counts | ({"skipped": len(problems)} if problems else {})
