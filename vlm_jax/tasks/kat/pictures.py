"""Draws a picture's crops beside the knowledge that was read."""

from collections.abc import Mapping, Sequence
import textwrap
from typing import Any

from matplotlib import figure
from matplotlib import patches
import numpy as np

from vlm_jax.data import image
from vlm_jax.reporting import report
from vlm_jax.tasks.kat import records

_SHOWN, _SIDE = 10, 400


def _words(item: Mapping[str, Any]) -> str:
  keys = (
    ("label", "description") if "label" in item else ("candidate", "evidence")
  )
  said = "guess: " * ("candidate" in item) + " - ".join(
    item[key] for key in keys
  )
  return textwrap.shorten(said, 80, placeholder="...")


def reading(
  question: records.Question,
  answer: str,
  knowledge: Sequence[Mapping[str, Any]],
) -> bytes:
  """Shows the most attended passages, each in the colour of its crop."""
  shown = sorted(knowledge, key=lambda item: -(item["attention"] or 0))[:_SHOWN]
  boxes = [*dict.fromkeys(item["crop"] for item in shown if item.get("crop"))]
  drawing = figure.Figure((11, 3.4), layout="constrained")
  left, right = drawing.subplots(1, 2, width_ratios=(1, 2))
  title = textwrap.shorten(question.text, 100, placeholder="...")
  drawing.suptitle(f"{title}  \N{RIGHTWARDS ARROW}  {answer}", parse_math=False)
  left.set_axis_off()
  if question.image.is_file():  # The authors' pickles come with no pictures.
    shape = np.array(image.shape(question.image))
    height, width = np.maximum(shape * _SIDE // shape.max(), 1).tolist()
    left.imshow(image.read(question.image, (height, width)))
    for index, box in enumerate(boxes):
      corner, end = np.reshape(box, (2, 2)) * (width - 1, height - 1)
      inset = min(2 + 2 * index, *(end - corner) / 4)
      left.add_patch(
        patches.Rectangle(
          tuple(corner + inset),
          *(end - corner - 2 * inset),
          fill=False,
          lw=2,
          ec=f"C{index}",
        )
      )
  colours = [
    f"C{boxes.index(x['crop'])}" if x.get("crop") else "0.6" for x in shown
  ]
  shares = [item["attention"] or 0 for item in shown]
  right.barh(range(len(shown)), shares, color=colours, alpha=0.45)
  for index, item in enumerate(shown):
    right.text(0.005, index, _words(item), va="center", parse_math=False)
  right.set(xlim=(0, 1), ylim=(_SHOWN - 0.4, -0.6), yticks=[])
  right.set_xlabel("share of the reader's attention")
  right.spines[["top", "right"]].set_visible(False)
  return report.png(drawing)
