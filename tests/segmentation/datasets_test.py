"""Each layout gives the right class for each pixel, or names what is wrong."""

import hypothesis
from hypothesis import strategies as st
import numpy as np
from PIL import Image
import pytest

from tests import support
from vlm_jax import errors
from vlm_jax.data import image
from vlm_jax.tasks.segmentation import colours
from vlm_jax.tasks.segmentation import datasets
from vlm_jax.tasks.segmentation import settings

MASK = np.array([[0, 1, 2], [2, 255, 1]], np.uint8)


def load(name, root, train=True, **others):
  config = settings.get_config().data
  config.update(name=name, root=str(root), **others)
  data = datasets.load(config, train=train)
  datasets.check(data)
  return data


def put(path, content):
  path.parent.mkdir(parents=True, exist_ok=True)
  if isinstance(content, np.ndarray):
    Image.fromarray(content).save(path)
  else:
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def photo(path, shape=MASK.shape):
  put(path, np.zeros((*shape, 3), np.uint8))


def own(root, mask=MASK, classes="cat\ndog\nsofa, couch\n"):
  put(root / "classes.txt", classes)
  for split in ("train", "val"):
    photo(root / f"images/{split}/a.jpg")
    put(root / f"masks/{split}/a.png", mask)
  return root


def named(data, sample):
  return [
    [data.classes[i] if i >= 0 else None for i in row]
    for row in data.labels(sample)
  ]


@pytest.mark.parametrize(
  "mask",
  [
    MASK,
    colours.mask_png(MASK),
    np.where(MASK == 255, 65535, MASK.astype(np.uint16)),
    np.stack([MASK] * 3, -1),
  ],
  ids=["grey", "palette", "16-bit", "rgb"],
)
def test_kinds_of_mask(tmp_path, mask):
  data = load("masks", own(tmp_path, mask))
  assert data.labels(data.val[0]).tolist() == [[0, 1, 2], [2, -1, 1]]


def test_one_bit_masks_and_ids_past_255(tmp_path):
  data = load("masks", own(tmp_path / "a", MASK == 1, "background\ncat"))
  assert data.labels(data.val[0]).tolist() == [[0, 1, 0], [0, 0, 1]]
  many = "\n".join(f"c{i}" for i in range(400))
  data = load("masks", own(tmp_path / "b", MASK + np.uint16(100), many))
  assert data.labels(data.val[0]).tolist() == [[100, 101, 102], [102, 355, 101]]


@hypothesis.given(
  st.sampled_from(["", "\ufeff"]),
  st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
  st.booleans(),
)
def test_files_as_people_save_them(tmp_path_factory, mark, newline, shout):
  names = ["café table", "dog", "sofa, couch"]
  root = own(
    tmp_path_factory.mktemp("d"), classes=mark + newline.join(names) + newline
  )
  if shout:
    (root / "images/val/a.jpg").rename(root / "images/val/A.JPG")
    (root / "masks").rename(root / "Masks")
  data = load("masks", root, unseen=" Sofa,0")
  assert (list(data.classes), data.unseen) == (names, [0, 2])
  assert named(data, data.val[0])[0] == names


@pytest.mark.parametrize(
  "name, content, message",
  [
    ("masks/val/a.png", MASK + 3, r"val/a.png has the id 3"),
    ("masks/val/a.png", MASK.T.copy(), r"val/a.png is 2x3, but .*a.jpg is 3x2"),
    ("masks/val/a.png", np.dstack([MASK, MASK, 0 * MASK]), "holds colours"),
    ("masks/val/a.png", image.png(MASK)[:45], r"val/a.png"),
    ("masks/val/b.png", MASK, r"b.png has no image"),
    ("images/val/b.png", MASK, r"b.png has no mask"),
    ("images/val/a.png", MASK, "have one name"),
    ("images/val/a.jpg", "text", r"a.jpg is not an image"),
    ("classes.txt", "cat\ndog\nCat", "named twice"),
    ("classes.txt", "", "at least one class"),
  ],
  ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named(tmp_path, name, content, message):
  put(own(tmp_path) / name, content)
  with pytest.raises(errors.UserError, match=message):
    load("masks", tmp_path)


def test_white_is_not_silently_unlabelled(tmp_path):
  own(tmp_path, 255 * (MASK == 1).astype(np.uint8), "background\ncat")
  with pytest.raises(errors.UserError, match="values 0 and 1"):
    load("masks", tmp_path)


def test_an_unsplit_folder_is_split(tmp_path):
  put(tmp_path / "classes.txt", "a\nb\nc")
  for index in range(10):
    photo(tmp_path / f"images/{index}.jpg")
    put(tmp_path / f"masks/{index}.png", MASK)
  data = load("masks", tmp_path, holdout=0.3)
  assert len(data.val) == 3
  assert sorted(s.name for s in [*data.train, *data.val]) == list("0123456789")


def test_sbd_adds_to_voc_but_never_its_validation_images(tmp_path):
  for split, ids in dict(train="t", val="v", aug="s\nv\nt").items():
    put(tmp_path / f"ImageSets/Segmentation/{split}.txt", ids)
  for name in "stv":
    photo(tmp_path / f"JPEGImages/{name}.jpg")
    put(tmp_path / f"SegmentationClassAug/{name}.png", 0 * MASK + 20)
  for name in "tv":
    put(tmp_path / f"SegmentationClass/{name}.png", MASK)
  data = load("voc", tmp_path)
  assert {s.name: named(data, s)[0] for s in data.train} == {
    "t": [None, "aeroplane", "bicycle"],
    "s": ["tvmonitor"] * 3,
  }


@pytest.mark.parametrize(
  "name, values",
  [("a.png", [0, 12, 181]), ("a_labelTrainIds.png", [0, 11, 170])],
)
def test_coco_stuff_raw_or_converted(tmp_path, name, values):
  photo(tmp_path / "images/val2017/a.jpg")
  put(tmp_path / "annotations/val2017" / name, np.uint8([values, [255] * 3]))
  data = load("coco_stuff", tmp_path, train=False)
  assert named(data, data.val[0]) == [
    ["person", "stop sign", "wood"],
    [None] * 3,
  ]


def test_context(tmp_path):
  root = tmp_path / "VOC2010"
  put(root / "ImageSets/SegmentationContext/val.txt", "a\n")
  photo(root / "JPEGImages/a.jpg")
  put(root / "SegmentationClassContext/a.png", np.uint8([[0, 1, 59]] * 2))
  data = load("context", tmp_path, train=False)
  assert named(data, data.val[0])[0] == [None, "aeroplane", "wood"]


def test_real_voc():
  data = load("voc", support.real_data("voc2012"))
  assert (len(data.train), len(data.val)) == (36, 44)
  [sample] = [s for s in data.train if s.name == "2007_000032"]
  assert set(np.ravel(named(data, sample))) == {None, "aeroplane", "person"}


def test_real_coco_equals_an_independent_conversion():
  root = support.real_data("coco")
  data = load("coco", root, train=False)
  for sample in data.val[::8]:
    expected = Image.open(
      root / f"annotations/semantic_val2017/{sample.name}.png"
    )
    np.testing.assert_array_equal(
      np.r_[data.stored, 0][data.labels(sample)], expected
    )
  assert (len(data.classes), len(data.unseen)) == (133, 13)


def test_real_ade20k():
  root = support.real_data("ade20k")
  data = load("ade20k", root, train=False)
  assert (len(data.val), len(data.classes), data.classes[1]) == (
    80,
    150,
    "building, edifice",
  )
  sample = data.val[0]
  np.testing.assert_array_equal(
    data.labels(sample) + 1, Image.open(sample.mask)
  )
  with pytest.raises(errors.UserError, match="no training split"):
    load("ade20k", root)
