"""Labelled videos, as every reader returns them."""

from collections.abc import Sequence
import dataclasses
import pathlib


@dataclasses.dataclass(frozen=True)
class Video:
  name: str  # Its id in a submission.
  path: pathlib.Path  # A file, or a folder of frames.
  label: str
  group: str = ""  # Videos of one group, cut from one source, stay together.


@dataclasses.dataclass(frozen=True)
class Dataset:
  train: Sequence[Video]
  val: Sequence[Video]
  flips: bool = False  # Whether a mirrored video surely keeps its class.
