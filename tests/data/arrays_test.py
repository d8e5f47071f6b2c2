"""What is in memory reads as the same thing in a file does."""

import hypothesis
from hypothesis import strategies as st
import jax.numpy as jnp
import numpy as np
from PIL import Image
import pytest

from vlm_jax import errors
from vlm_jax.data import arrays
from vlm_jax.data import image
from vlm_jax.data import video


def _noise(*shape):
  return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@hypothesis.given(
  st.tuples(st.integers(1, 200), st.integers(1, 9), st.integers(1, 9)),
  st.sampled_from([0.1, 1, 12.5, 29.97, 30000 / 1001, np.int64(30), 240]),
)
def test_a_video_keeps_every_pixel_and_its_length(shape, fps):
  frames = _noise(*shape)[..., ::-1]
  with arrays.videos(frames, fps) as ([name], [path]):
    assert name == 0
    assert video.probe(path).duration == pytest.approx(len(frames) / fps)
    for numbers in (np.arange(len(frames)), np.array([0, len(frames) - 1])):
      read = video.read_frames(path, (numbers + 0.5) / fps)
      np.testing.assert_array_equal(read, frames[numbers])
  assert not path.parent.exists()


def test_a_batch_may_mix_kinds(tmp_path):
  picture, path = _noise(5, 7), tmp_path / "a.png"
  path.write_bytes(image.png(picture))
  mixed = [picture, path, Image.fromarray(picture), jnp.asarray(picture)]
  for inputs, expected in (
    (mixed, [0, str(path), 2, 3]),
    (iter(mixed[:2]), [0, str(path)]),
    (np.stack([picture] * 3), [0, 1, 2]),
    (np.array([str(path)]), [str(path)]),
    (mixed[2], [0]),
  ):
    with arrays.images(inputs) as (names, paths):
      assert names == expected
      for each in paths:
        np.testing.assert_array_equal(image.read(each), picture)
  assert path.exists()


@pytest.mark.parametrize(
  "name, mode",
  [("a.jpg", "CMYK"), ("a.png", "P"), ("a.png", "LA"), ("a.tif", "F")],
)
def test_an_open_image_is_upright_and_is_left_alone(tmp_path, name, mode):
  exif, path = Image.Exif(), tmp_path / name
  exif[0x0112] = 6
  Image.fromarray(_noise(5, 7)).convert(mode).save(path, exif=exif)
  with Image.open(path) as opened:
    before = opened.size
    with arrays.images(opened) as (_, [copy]):
      assert image.shape(copy) == (7, 5)
      np.testing.assert_array_equal(image.read(copy), image.read(path))
    assert opened.size == before


@pytest.mark.parametrize(
  "inputs, cause",
  [
    (_noise(4, 4) / 255, "Input 0: it holds float64"),
    ([_noise(4, 4), _noise(4, 4).T], r"Input 1: it has shape \[3, 4, 4\]"),
    (_noise(4, 4)[..., 0], r"shape \[4, 4\]"),
    (_noise(4, 0), "0x4"),
    (np.broadcast_to(np.uint8(0), (10**5, 10**5, 3)), "100000x100000"),
    ([None], "give a path"),
    (None, "give a path"),
    (b"a.png", "give a path"),
  ],
)
def test_what_is_not_a_picture_is_refused(inputs, cause):
  with pytest.raises(errors.UserError, match=cause), arrays.images(inputs):
    pass


@pytest.mark.parametrize(
  "inputs, fps, cause",
  [
    (_noise(2, 4, 4), None, "fps="),
    (_noise(2, 4, 4), float("nan"), "fps="),
    (_noise(0, 4, 4), 10, r"shape \[0, 4, 4, 3\]"),
    (list(_noise(2, 4, 4)), 10, r"\[T, H, W, 3\]"),
    ("clip.mp4", 10, "its own times"),
  ],
)
def test_what_is_not_a_video_is_refused(inputs, fps, cause):
  with pytest.raises(errors.UserError, match=cause), arrays.videos(inputs, fps):
    pass
