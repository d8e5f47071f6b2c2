"""Pictures read as they are shown."""

import numpy as np
from PIL import Image
import pytest

from tests import support
from vlm_jax import errors
from vlm_jax.data import image

UPRIGHT = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
# What a camera stores under each EXIF orientation.
STORED = {
  1: UPRIGHT,
  2: UPRIGHT[:, ::-1],
  3: UPRIGHT[::-1, ::-1],
  4: UPRIGHT[::-1],
  5: UPRIGHT.swapaxes(0, 1),
  6: np.rot90(UPRIGHT),
  7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
  8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_every_orientation(tmp_path, suffix):
  for orientation, stored in STORED.items():
    path, exif = tmp_path / f"{orientation}.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored.copy()).save(path, exif=exif)
    assert image.shape(path) == (2, 3)
    np.testing.assert_array_equal(image.read(path), UPRIGHT)


def test_real_files():
  folder = support.real_data("awkward_media") / "image"
  for path in folder.iterdir():
    picture = image.read(path)
    assert picture.shape == (*image.shape(path), 3) and picture.std() > 10
  for pair in (
    ("Landscape_1.jpg", "Landscape_6.jpg"),
    ("hopper.jpg", "hopper_orientation_6.webp"),
  ):
    upright, turned = (image.read(folder / name, (40, 60)) for name in pair)
    assert np.abs(upright.astype(int) - turned).mean() < 8


def test_transparency_is_white(tmp_path):
  Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save(tmp_path / "a.png")
  assert image.read(tmp_path / "a.png").tolist() == [[[255] * 3]]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_size_limit(tmp_path):
  Image.new("1", (10_000, 9_000)).save(tmp_path / "a.png")
  with pytest.raises(errors.UserError, match="89 megapixels"):
    image.shape(tmp_path / "a.png")
