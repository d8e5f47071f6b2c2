"""Turns class names into the texts that are embedded."""

from collections.abc import Sequence
import dataclasses
import functools
import re

from vlm_jax import errors

MAX_CLASSES = 2000
MAX_SYNONYMS = 32
BACKGROUND = "background"

TEMPLATES = {
  "varied": (
    "a photo of a {}.",
    "a photo of the {}.",
    "a close-up photo of a {}.",
    "a cropped photo of a {}.",
    "a photo of a small {}.",
    "a photo of a large {}.",
    "there is a {} in the scene.",
    "{}",
  ),
  "bare": ("{}",),
  "paper_voc": ("a photo of a {}",),
  "paper_coco": (
    *(
      f"{lead}a photo of a {size}{{}}."
      for lead in ("", "This is ")
      for size in ("", "small ", "medium ", "large ")
    ),
    *(
      f"{lead} {{}} in the scene."
      for lead in (
        "a",
        "a photo of a",
        "There is a",
        "There is the",
        "This is a",
        "This is the",
        "This is one",
      )
    ),
  ),
}

# Captions seldom use these names, or use them for only some of the class.
_SYNONYMS = {
  "aeroplane": "airplane",
  "bicycle": "bicycle, bike",
  "boat": "boat, ship",
  "diningtable": "dining table, table",
  "motorbike": "motorcycle, scooter",
  "person": "person, man, woman, child, people, face, shirt, jacket, trousers",
  "playingfield": "playing field",
  "pottedplant": "potted plant, houseplant",
  "sofa": "sofa, couch",
  "tv": "television, computer monitor",
  "tvmonitor": "television, computer monitor",
}

# What fills much of most photographs.
_SCENERY = (
  "sky wall floor ceiling grass tree road ground water building mountain sand "
  "snow fence window"
).split()


def _spoken(name: str) -> str:
  """Rewrites COCO's "wall-brick" and "sky-other-merged", and "a_b"."""
  name = re.sub(r"(-other|-stuff|-merged)+$", "", name)
  name = re.sub(r"^(wall|floor|ceiling|window)-(\w+)$", r"\2 \1", name)
  return name.replace("_", " ")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
  """Classes in the order of their ids. A class may list synonyms: "a, b"."""

  classes: tuple[str, ...]

  @classmethod
  def of(cls, classes: Sequence[str]) -> Vocabulary:
    """Checks the classes, and tidies their spaces."""
    if len(classes) > MAX_CLASSES:
      raise errors.UserError(
        f"There are {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
      )
    self = cls(tuple(" ".join(entry.split()) for entry in classes))
    known = set()
    for entry, name in zip(self.classes, self.names, strict=True):
      if not name or entry.count(",") >= MAX_SYNONYMS:
        raise errors.UserError(
          f"The class {entry[:40]!r} needs a name, and at most {MAX_SYNONYMS} "
          "synonyms."
        )
      if entry.encode(errors="replace").decode() != entry:
        raise errors.UserError(f"The class {entry[:40]!r} is not valid text.")
      if name.casefold() in known:
        raise errors.UserError(f"The class {name!r} is named twice.")
      known.add(name.casefold())
    if not self.named:
      raise errors.UserError(f"Name at least one class besides {BACKGROUND}.")
    return self

  @functools.cached_property
  def names(self) -> list[str]:
    return [entry.split(",")[0].strip() for entry in self.classes]

  @functools.cached_property
  def named(self) -> list[int]:
    """The ids of the classes that have texts: all but the background."""
    return [i for i, n in enumerate(self.names) if n.casefold() != BACKGROUND]

  @property
  def background(self) -> int | None:
    return min({*range(len(self.classes))} - {*self.named}, default=None)

  @property
  def rows(self) -> list[int]:
    """The ids in the order of a model's logits: any background comes last."""
    last = self.background
    return self.named if last is None else [*self.named, last]

  def synonyms(self, index: int, expand: bool) -> list[str]:
    """Returns a class's wordings; to `expand` rewrites benchmarks' names."""
    entry = self.classes[index]
    if expand:
      entry = _SYNONYMS.get(entry.casefold(), _spoken(entry))
    return [part.strip() for part in entry.split(",") if part.strip()]

  def backdrop(self, expand: bool) -> list[str]:
    """Returns wordings of the background: scenery that no class names."""
    if self.background is None:
      return []
    taken = " ".join(w for i in self.named for w in self.synonyms(i, expand))
    words = {word.removesuffix("s") for word in taken.casefold().split()}
    scenery = [name for name in _SCENERY if name.removesuffix("s") not in words]
    return self.synonyms(self.background, False) + scenery
