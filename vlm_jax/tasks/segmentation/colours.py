"""Gives each class id a colour, and writes masks that show them."""

import colorsys

import numpy as np

from vlm_jax.data import image


def palette(count: int) -> np.ndarray:
  """Returns RGB [count, 3]; ids that are close get colours far apart."""
  shades = ((0.85, 1.0), (0.95, 0.65), (0.45, 1.0))
  colours = [
    colorsys.hsv_to_rgb(0.618034 * i % 1, *shades[i // 5 % 3])
    for i in range(count)
  ]
  return (255 * np.array(colours)).astype(np.uint8)


def mask_png(values: np.ndarray) -> bytes:
  """Encodes ids as a palette PNG or, past 255, as 16-bit grey."""
  if values.max() > 255:
    return image.png(values.astype(np.uint16))
  return image.png(values.astype(np.uint8, copy=False), palette(256))
