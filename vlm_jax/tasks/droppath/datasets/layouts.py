"""Readers of the benchmarks' own layouts, and of plain class folders."""

import collections
from collections.abc import Callable, Iterable, Iterator
import functools
import os
import pathlib
import re

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import image
from vlm_jax.data import text
from vlm_jax.data import video
from vlm_jax.tasks.droppath import clips
from vlm_jax.tasks.droppath.datasets import records

Videos = Iterator[records.Video]

_TRAIN = ("train", "training")
_VAL = ("val", "valid", "validation", "test", "testing")


def _sources(root: pathlib.Path) -> list[pathlib.Path]:
  """Lists video files, and folders that hold frames and no video."""
  found: dict[pathlib.Path, list] = collections.defaultdict(list)
  for path in folders.list_files(
    root, video.SUFFIXES | image.SUFFIXES | {".zip"}
  ):
    if path.suffix.lower() in video.SUFFIXES:
      found[path.parent].append(path)
    elif path.suffix.lower() != ".zip" or path.name == clips.ARCHIVE:
      found.setdefault(path.parent, [])
  return [path for folder, own in found.items() for path in own or [folder]]


def _label(place: str, written: str) -> str:
  """Returns a class's name, with any run of spaces as one."""
  if not (label := " ".join(written.split())):
    raise errors.UserError(f"{place}: the class is empty.")
  return label


class _Layout:
  """A dataset's folder: its annotation files, and its videos by name."""

  def __init__(self, root: pathlib.Path, with_videos: bool) -> None:
    self._root, self._with_videos = root, with_videos

  @functools.cached_property
  def _index(self) -> folders.Index:
    return folders.Index(self._root, _sources(self._root))

  def find(self, place: str, name: str, *aliases: str) -> pathlib.Path:
    if not self._with_videos:
      return pathlib.Path(name)
    return self._index.find(place, name, *aliases)

  def read(
    self,
    parse: Callable[[pathlib.Path], Videos],
    train: Iterable[str],
    val: Iterable[str],
    *,
    flips: bool,
  ) -> records.Dataset:
    """Parses the first file that each split's patterns match."""
    paths = folders.first(self._root, *train), folders.first(self._root, *val)
    if not any(paths):
      raise errors.UserError(
        f"{self._root} has no {next(iter(train))} or {next(iter(val))}."
      )
    first, second = ([*parse(path)] if path else [] for path in paths)
    return records.Dataset(first, second, flips)


def ucf101(layout: _Layout, split: int = 1) -> records.Dataset:
  def parse(path: pathlib.Path) -> Videos:
    for place, line in text.lines(path):
      with text.at(place):
        label, file = line.split()[0].replace("\\", "/").split("/")
      name = os.path.splitext(file)[0]
      found = layout.find(place, f"{label}/{file}", name)
      yield records.Video(name, found, label, re.sub(r"_c\d+$", "", name))

  lists = ([f"{kind}list{split:02d}.txt"] for kind in ("train", "test"))
  return layout.read(parse, *lists, flips=True)


def ssv1(layout: _Layout) -> records.Dataset:
  def parse(path: pathlib.Path) -> Videos:
    for place, line in text.lines(path):
      if not (match := re.fullmatch(r'"?(\w+)"?\s*[;,\t]\s*"?(.+?)"?', line)):
        raise errors.UserError(f"{place}: this is not `id;class`.")
      found = layout.find(place, match[1])
      yield records.Video(match[1], found, _label(place, match[2]))

  return layout.read(parse, ["*train.csv"], ["*validation.csv"], flips=False)


def ssv2(layout: _Layout) -> records.Dataset:
  def parse(path: pathlib.Path) -> Videos:
    for place, row in text.json_records(path):
      with text.at(place):
        name, label = str(row["id"]), re.sub(r"[][]", "", row["template"])
      yield records.Video(name, layout.find(place, name), _label(place, label))

  return layout.read(parse, ["*train.json"], ["*validation.json"], flips=False)


def kinetics400(layout: _Layout) -> records.Dataset:
  columns = dict.fromkeys(("label", "youtube_id", "time_start", "time_end"), ())

  def parse(path: pathlib.Path) -> Videos:
    for place, row in text.table(path, columns):
      with text.at(place):
        ends = (int(text.number(row[k])) for k in ("time_start", "time_end"))
        source = row["youtube_id"]
        name = "{}_{:06d}_{:06d}".format(source, *ends)
      found = layout.find(place, name, source)
      yield records.Video(name, found, _label(place, row["label"]), source)

  return layout.read(parse, ["*train.csv"], ["*val*.csv"], flips=True)


def frame_lists(layout: _Layout) -> records.Dataset:
  """Reads the release's lines, `folder frames label`; frames are recounted."""

  def parse(path: pathlib.Path) -> Videos:
    for place, line in text.lines(path):
      if not (match := re.fullmatch(r"(.+?)\s+\d+\s+(\S+)", line)):
        raise errors.UserError(f"{place}: this is not `folder frames label`.")
      yield records.Video(match[1], layout.find(place, match[1]), match[2])

  val = ["*val*.txt", "*test*.txt"]
  return layout.read(parse, ["*train*.txt"], val, flips=False)


def _class_folders(folder: pathlib.Path | None) -> Videos:
  for path in _sources(folder) if folder else ():
    parts = path.relative_to(folder or "").parts
    if len(parts) > 1:
      yield records.Video("/".join(parts), path, parts[0])
    elif parts:
      raise errors.UserError(
        f"{path} is not inside a class's folder. Lay videos out as "
        "SPLIT/CLASS/clip, where a clip is a file or a folder of frames."
      )


def video_folders(root: pathlib.Path) -> records.Dataset:
  """Reads SPLIT/CLASS/clip, or CLASS/clip with no splits."""
  inside = {p.name.casefold(): p for p in root.iterdir() if p.is_dir()}
  train, val = (
    next((inside[name] for name in names if name in inside), None)
    for names in (_TRAIN, _VAL)
  )
  train = train if train or val else root
  return records.Dataset([*_class_folders(train)], [*_class_folders(val)])


_ANNOTATED: dict[str, Callable[[_Layout], records.Dataset]] = {
  "ucf101": ucf101,
  "ucf101_split2": functools.partial(ucf101, split=2),
  "ucf101_split3": functools.partial(ucf101, split=3),
  "ssv1": ssv1,
  "ssv2": ssv2,
  "kinetics400": kinetics400,
  "frame_lists": frame_lists,
}
NAMES = ("video_folders", *_ANNOTATED)


def read(
  name: str, root: pathlib.Path, *, with_videos: bool = True
) -> records.Dataset:
  """Opens one of `NAMES`. Scoring needs the labels alone."""
  if name == "video_folders":
    return video_folders(root)
  return _ANNOTATED[name](_Layout(root, with_videos))
