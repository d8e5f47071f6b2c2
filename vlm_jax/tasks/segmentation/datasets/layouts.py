"""Finds the images, masks and classes of each dataset, as it is published."""

from collections.abc import Callable
import itertools
import pathlib

from vlm_jax import errors
from vlm_jax.data import folders
from vlm_jax.data import image
from vlm_jax.data import text
from vlm_jax.tasks.segmentation.datasets import classes
from vlm_jax.tasks.segmentation.datasets import records

Path = pathlib.Path


def _first(root: Path, *names: str) -> Path | None:
  """Returns the first of these paths that exists, in any letter case."""
  for name in names:
    if found := sorted(root.glob(folders.any_case(name))):
      return found[0]
  return None


def _needed(root: Path, *names: str) -> Path:
  if found := _first(root, *names):
    return found
  raise errors.UserError(
    f"{root} has no {' or '.join(names)}. Check data.name and data.root."
  )


def _paired(
  images: Path | None, masks: Path | None, ending: str = ""
) -> list[records.Sample]:
  """Matches every image with the mask of its name, and every mask too."""

  def by_name(root: Path | None, ending: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in folders.list_files(root, image.SUFFIXES) if root else ():
      name = folders.fold(
        path.relative_to(root or "").with_suffix("").as_posix()
      )
      # Converted COCO-Stuff masks lie beside the raw ones.
      if name.endswith("_labeltrainids") == bool(ending):
        other = found.setdefault(name.removesuffix(ending), path)
        if other != path:
          raise errors.UserError(f"{other} and {path} have one name.")
    return found

  pictures, labels = by_name(images, ""), by_name(masks, ending)
  for name in sorted(pictures.keys() ^ labels.keys()):
    lone, kind, place = (
      (pictures[name], "mask", masks)
      if name in pictures
      else (labels[name], "image", images)
    )
    under = f" under {place}" if place else ""
    raise errors.UserError(f"{lone} has no {kind} of its name{under}.")
  return [
    records.Sample(
      path.relative_to(images or "").with_suffix("").as_posix(),
      path,
      labels[name],
    )
    for name, path in sorted(pictures.items())
  ]


def _pascal(
  root: Path, year: str, kind: str
) -> Callable[[str, str], list[records.Sample]]:
  """Returns a reader of a PASCAL list, given its name and its masks' folder."""
  within = (f"VOCdevkit/VOC{year}/", f"VOC{year}/", "")
  images = _needed(root, *(f"{w}JPEGImages" for w in within))
  pictures = folders.Index.of(images, image.SUFFIXES)

  def listed(split: str, folder: str) -> list[records.Sample]:
    if not (path := _first(images.parent, f"ImageSets/{kind}/{split}.txt")):
      return []
    masks = folders.Index.of(_needed(images.parent, folder), image.SUFFIXES)
    samples = {
      name: records.Sample(name, pictures.find(at, name), masks.find(at, name))
      for at, name in text.lines(path)
    }
    return [samples[name] for name in sorted(samples)]

  return listed


def voc(root: Path) -> records.Dataset:
  listed = _pascal(root, "2012", "Segmentation")
  train, val = (listed(s, "SegmentationClass") for s in ("train", "val"))
  # SBD also labels images of both official splits.
  official = {sample.image for sample in train + val}
  added = listed("aug", "SegmentationClassAug")
  train += [sample for sample in added if sample.image not in official]
  return records.Dataset(
    classes.VOC, range(1, 21), (0, 255), classes.VOC_UNSEEN, train, val
  )


def context(root: Path) -> records.Dataset:
  listed = _pascal(root, "2010", "SegmentationContext")
  splits = (listed(s, "SegmentationClassContext") for s in ("train", "val"))
  return records.Dataset(
    classes.CONTEXT, range(1, 60), (0, 255), classes.CONTEXT_UNSEEN, *splits
  )


def coco_stuff(root: Path) -> records.Dataset:
  val = _needed(root, "annotations/val2017", "annotations/train2017")
  converted = _first(val, "*_labelTrainIds.png")
  raw = [i for i in range(182) if i not in classes.COCO_STUFF_GAPS]
  splits = (
    _paired(
      _first(root, f"images/{split}", split),
      _first(root, f"annotations/{split}"),
      "_labeltrainids" if converted else "",
    )
    for split in ("train2017", "val2017")
  )
  return records.Dataset(
    classes.COCO_STUFF,
    range(len(raw)) if converted else raw,
    (255,),
    classes.COCO_STUFF_UNSEEN,
    *splits,
  )


def coco(root: Path) -> records.Dataset:
  """COCO panoptic. Its unseen classes are those of COCO-Stuff that it has."""
  pattern = "annotations/panoptic_{}2017.json"
  _needed(root, pattern.format("val"), pattern.format("train"))
  splits: dict[str, list[records.Sample]] = {"train": [], "val": []}
  for split, samples in splits.items():
    if not (path := _first(root, pattern.format(split))):
      continue
    images = _needed(root, f"{split}2017", f"images/{split}2017")
    pictures = folders.Index.of(images, image.SUFFIXES)
    masks = folders.Index.of(_needed(path.parent, path.stem), image.SUFFIXES)
    with text.at(path):
      content = text.read_json(path)
      names = {int(c["id"]): str(c["name"]) for c in content["categories"]}
      for entry in content["annotations"]:
        name, parts = Path(entry["file_name"]).stem, entry["segments_info"]
        samples.append(
          records.Sample(
            name,
            pictures.find(str(path), name),
            masks.find(str(path), name),
            tuple((int(p["id"]), int(p["category_id"])) for p in parts),
          )
        )
  ids = sorted(names)
  hidden = {classes.COCO_STUFF[i] for i in classes.COCO_STUFF_UNSEEN}
  listed = [names[i] for i in ids]
  unseen = [
    i for i, name in enumerate(listed) if name.removesuffix("-merged") in hidden
  ]
  return records.Dataset(listed, ids, (0,), unseen, *splits.values())


def ade20k(root: Path) -> records.Dataset:
  """SceneParse150. No paper splits it, so every tenth class is unseen."""
  info = _needed(
    root, "ADEChallengeData2016/objectInfo150.txt", "objectInfo150.txt"
  )
  names = {}
  for place, row in text.table(info, {"idx": (), "name": ()}):
    with text.at(place):
      names[int(row["idx"])] = row["name"]
  splits = (
    _paired(
      _first(info.parent, f"images/{split}"),
      _first(info.parent, f"annotations/{split}"),
    )
    for split in ("training", "validation")
  )
  ids = sorted(names)
  return records.Dataset(
    [names[i] for i in ids], ids, (0,), range(9, len(ids), 10), *splits
  )


def masks(root: Path) -> records.Dataset:
  """A user's own `images/`, `masks/` and `classes.txt`."""
  names = [line for _, line in text.lines(_needed(root, "classes.txt"))]

  def split(*spellings: str) -> list[records.Sample]:
    def folder(kind: str) -> Path | None:
      orders = ((f"{kind}/{name}", f"{name}/{kind}") for name in spellings)
      return _first(root, *itertools.chain(*orders))

    return _paired(folder("images"), folder("masks"))

  train, val = split("train", "training"), split("val", "valid", "validation")
  if not train + val:
    train = _paired(_needed(root, "images"), _needed(root, "masks"))
  void = [value for value in (255, 65535) if value >= len(names)]
  return records.Dataset(names, range(len(names)), void, (), train, val)


READERS: dict[str, Callable[[Path], records.Dataset]] = {
  reader.__name__: reader
  for reader in (masks, voc, coco_stuff, coco, context, ade20k)
}
