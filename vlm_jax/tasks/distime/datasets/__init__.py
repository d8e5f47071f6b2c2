"""Finds, reads and checks the data that a config names."""

from collections.abc import Callable, Iterator, Sequence
import dataclasses
import functools
import hashlib
import pathlib
from typing import Any

import ml_collections

from vlm_jax import errors
from vlm_jax.data import packed
from vlm_jax.data import splits
from vlm_jax.data import text
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import benchmarks
from vlm_jax.tasks.distime.datasets import checks
from vlm_jax.tasks.distime.datasets import moments


@dataclasses.dataclass(frozen=True)
class Format:
  """A reader of a file and a split's name, and the files' usual names."""

  read: Callable[[pathlib.Path, str], list[Any]]
  train: str  # Alternatives, with spaces between.
  val: str
  keep_order: bool = False  # Of captions, for SODA_c.


_OWN = Format(
  moments.read,
  "train.jsonl train.json train.csv train.tsv",
  "val.jsonl val.json val.csv val.tsv",
)
_YOUCOOK = "youcookii_annotations_trainval.json"
FORMATS = {
  "moments": _OWN,
  "conversations": _OWN,
  "charades_sta": Format(
    benchmarks.charades_sta, "charades_sta_train.txt", "charades_sta_test.txt"
  ),
  "activitynet_captions": Format(
    benchmarks.activitynet, "train.json", "val_2.json"
  ),
  "qvhighlights": Format(
    moments.read, "highlight_train_release.jsonl", "highlight_val_release.jsonl"
  ),
  "tacos": Format(benchmarks.tacos, "train.json", "test.json"),
  "youcook2": Format(
    benchmarks.youcook2,
    f"{_YOUCOOK} yc2_train.json",
    f"{_YOUCOOK} yc2_val.json",
    True,
  ),
  "nextgqa": Format(benchmarks.nextgqa, "train.csv", "test.csv val.csv"),
}
_BUILT_IN = {
  "rendered_moments": "small",
  "rendered_moments_tiny": "tiny",
  "rendered_moments_large": "large",
}


@dataclasses.dataclass(frozen=True)
class Data:
  train: Sequence[tuple[records.Split, float]]  # With their weights.
  val: records.Split
  counts: dict[str, int]  # Of oddities in the evaluation split.
  keep_order: bool
  digest: str


@dataclasses.dataclass(frozen=True)
class Source:
  """One dataset: the main one, or a part of `data.mixture`."""

  name: str = "moments"
  root: str = ""
  videos: str = ""
  train_file: str = ""
  val_file: str = ""
  tasks: str = ""
  weight: float = 1.0

  def __post_init__(self) -> None:
    if self.name not in (*FORMATS, *_BUILT_IN):
      raise errors.UserError(
        f"There is no dataset {self.name!r}; data.name takes "
        f"{', '.join((*FORMATS, *_BUILT_IN))}."
      )
    if self.name in _BUILT_IN and (
      self.root or self.train_file or self.val_file
    ):
      raise errors.UserError(
        f"{self.name} is built in and reads no files. For your own data, add "
        "--config.data.name=moments."
      )
    if self.name in FORMATS and not (self.root and self.path.exists()):
      raise errors.UserError(
        f"data.root is {self.root!r}; give the folder that holds {self.name}."
      )

  @functools.cached_property
  def path(self) -> pathlib.Path:
    return packed.root(self.root)

  @property
  def folder(self) -> pathlib.Path:
    return self.path.parent if self.path.is_file() else self.path

  def file(self, split: str) -> pathlib.Path | None:
    if given := getattr(self, f"{split}_file"):
      return self.folder / pathlib.Path(given).expanduser()
    if self.path.is_file():
      return self.path if split == "train" else None
    places = (*self.path.iterdir(), *self.path.glob("annotations/*"))
    wanted = getattr(FORMATS[self.name], split).split()
    found = [p for name in wanted for p in places if p.name.lower() == name]
    if len(found) > 1 and FORMATS[self.name] is _OWN:
      raise errors.UserError(
        f"Both {found[0]} and {found[1]} exist; choose with data.{split}_file."
      )
    return found[0] if found else None

  def read(self, split: str) -> tuple[list[Any], pathlib.Path]:
    """Returns a split's records, and the folder of their videos."""
    if self.name in _BUILT_IN:
      from vlm_jax.tasks.distime.datasets import rendered  # Imports TFDS.

      items, videos = rendered.load(_BUILT_IN[self.name], split)
    else:
      form = FORMATS[self.name]
      if (path := self.file(split)) is None:
        raise errors.UserError(
          f"{self.root} has no {' or '.join(getattr(form, split).split())}. "
          f"Name the file with data.{split}_file."
        )
      if not (items := form.read(path, split)):
        raise errors.UserError(f"{path} holds no {split} examples.")
      videos = self.folder / pathlib.Path(self.videos or "videos").expanduser()
      videos = videos if self.videos or videos.is_dir() else self.folder
    return items, videos

  def load(
    self, split: str, skip: bool
  ) -> tuple[records.Split, dict[str, int]]:
    checked, counts = checks.resolve(
      *self.read(split), split, skip_invalid=skip
    )
    return {video: self._as_tasks(rs) for video, rs in checked.items()}, counts

  def _as_tasks(self, items: list[Any]) -> list[Any]:
    if not self.tasks:
      return items
    kept = [
      r for r in items if not isinstance(r, records.Moment | records.Events)
    ]
    grounded = records.as_moments(items) if "ground" in self.tasks else []
    described = records.as_events(items) if "caption" in self.tasks else []
    return [*described, *grounded, *kept]


def _mixture(entries: Sequence[Any]) -> Iterator[Source]:
  """Reads `data.mixture`: sources, or paths of the official lists of them."""
  for entry in entries:
    if isinstance(entry, str):
      with text.at(entry):
        parts = [
          dict(
            root=p["annotation"],
            videos=str(pathlib.Path(p["root"]).absolute()),
            weight=p.get("repeat_time", 1),
          )
          for p in text.read_json(pathlib.Path(entry)).values()
        ]
      yield from _mixture(parts)
      continue
    with text.at(f"data.mixture has {entry!r}"):
      if (weight := text.number(entry.get("weight", 1))) <= 0:
        raise ValueError("its weight must be above 0")
      source = Source(**{**entry, "weight": weight})
    yield source


def _hold_out(
  split: records.Split, share: float
) -> tuple[records.Split, records.Split]:
  held = splits.held_out(split, share, lambda v: v.path.name, "videos")
  kept, val = (
    {v: r for v, r in split.items() if (v in held) == side}
    for side in (False, True)
  )
  return kept, val


def _digest(parts: Sequence[records.Split]) -> str:
  total = hashlib.sha256()
  for split in parts:
    for video, items in split.items():
      total.update(
        ascii((video.path.stat().st_size, video.duration, items)).encode()
      )
  return total.hexdigest()


def load(config: ml_collections.ConfigDict, *, train: bool) -> Data:
  """Reads the `data` section's evaluation split and, to train, the rest."""
  fields = [field.name for field in dataclasses.fields(Source)]
  main = Source(**{name: config[name] for name in fields if name in config})
  extra = list(_mixture(config.mixture)) if train else []
  skip = config.skip_invalid != "none"
  if main.name in _BUILT_IN or main.file("val"):
    sources = [(main.load("train", skip)[0], 1.0)] if train else []
    val, counts = main.load("val", config.skip_invalid == "all")
  else:
    kept, val = _hold_out(main.load("train", skip)[0], config.holdout)
    sources, counts = [(kept, 1.0)] * train, {}
  sources += [
    (source.load("train", skip)[0], source.weight) for source in extra
  ]
  seen = {video.path.resolve() for split, _ in sources for video in split}
  if shared := sum(video.path.resolve() in seen for video in val):
    progress.say(f"{shared} evaluation video(s) are also in the training data.")
    counts["videos_also_in_training"] = shared
  keep_order = main.name in FORMATS and FORMATS[main.name].keep_order
  digest = _digest([*(split for split, _ in sources), val])
  return Data(sources, val, counts, keep_order, digest)
