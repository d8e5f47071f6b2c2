"""Reads pictures as they are shown, and masks as the numbers they store."""

from collections.abc import Iterator
import contextlib
import io
import pathlib
from typing import Any
import zipfile

import numpy as np
from PIL import Image
from PIL import ImageOps

from vlm_jax import errors
from vlm_jax.data import packed

MAX_PIXELS = 89_000_000  # Just under where Pillow starts to warn.
SUFFIXES = frozenset(".bmp .gif .jpeg .jpg .png .ppm .tif .tiff .webp".split())

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_ORIENTATION = 0x0112

Path = pathlib.Path | zipfile.Path


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
  try:
    with (
      packed.open_file(path) as file,
      Image.open(file, formats=_FORMATS) as image,
    ):
      if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
      yield image
  except Image.DecompressionBombError as error:
    raise errors.UserError(
      f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels."
    ) from error
  except Image.UnidentifiedImageError as error:
    raise errors.UserError(
      f"{path} is not an image of a kind that is read: {', '.join(_FORMATS)}."
    ) from error
  except (OSError, SyntaxError, ValueError) as error:
    raise errors.UserError(
      f"Cannot read {path} as an image: {error}."
    ) from error


def shape(path: Path) -> tuple[int, int]:
  """Returns the upright height and width."""
  with _opened(path) as image:
    turned = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    # Pillow already reports a TIFF's size upright.
    return image.size if turned and image.format != "TIFF" else image.size[::-1]


def _eight_bits(image: Image.Image) -> Image.Image:
  """Stretches deep greys, which seldom fill their range, to 0 to 255."""
  values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
  values -= values.min(initial=0)
  values *= 255 / values.max(initial=1e-30)
  return Image.fromarray(values.round().astype(np.uint8))


def resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
  """Resamples RGB to a height and width."""
  image = Image.fromarray(picture)
  return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def nearest(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
  """Resamples labels to a height and width."""
  rows, columns = (
    (2 * np.arange(new) + 1) * old // (2 * new)
    for old, new in zip(mask.shape, size, strict=True)
  )
  return mask[rows][:, columns]


def as_shown(image: Image.Image) -> np.ndarray:
  """Turns an image upright in place, and returns its RGB [H, W, 3].

  What is transparent is shown on white.
  """
  ImageOps.exif_transpose(image, in_place=True)
  if image.mode[0] in "IF":
    image = _eight_bits(image)
  if image.has_transparency_data:
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA"))
  return np.asarray(image.convert("RGB"))


def read(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
  """Returns a file `as_shown`, at a height and width if they are given."""
  with _opened(path) as image:
    if size:  # A large JPEG decodes several times faster at a fraction.
      image.draft(None, (2 * max(size),) * 2)
    picture = as_shown(image)
  return resized(picture, size) if size else picture


def read_numbers(path: Path) -> np.ndarray:
  """Returns upright palette indices or greys [H, W], or colours [H, W, 3]."""
  with _opened(path) as image:
    if image.format in ("JPEG", "MPO"):
      raise ValueError("JPEG compression changes a mask's ids; use PNG")
    ImageOps.exif_transpose(image, in_place=True)
    values = np.asarray(image)
  if values.dtype.kind == "f" and (values != values.round()).any():
    raise errors.UserError(f"{path} holds fractions, which are not ids.")
  if values.ndim == 3:
    values = values[..., 0] if values.shape[-1] == 2 else values[..., :3]
  return values.astype(np.uint8 if values.itemsize == 1 else np.int32)


def png(values: np.ndarray, palette: Any = None) -> bytes:
  """Encodes RGB, greys of 8 or 16 bits, or indices into colours [K, 3]."""
  image, buffer = Image.fromarray(values), io.BytesIO()
  if palette is not None:
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
  image.save(buffer, "PNG", compress_level=1)
  return buffer.getvalue()
