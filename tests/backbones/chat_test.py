"""Asking a real vision-language model about a picture."""

import numpy as np
from PIL import Image
from PIL import ImageDraw

from vlm_jax.backbones import chat


def test_each_picture_and_prompt_gets_its_own_answer():
  model = chat.Chat("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "float32", 4)

  def disc(colour):
    picture = Image.new("RGB", (model.side,) * 2, "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 400, 400), colour)
    return model.see(np.asarray(picture))

  colour, shape = (
    f"What {kind} is this? Answer in one word." for kind in ("color", "shape")
  )
  said = model(
    [disc("red"), disc("blue")], [(colour, shape), (f"Look. {shape}", colour)]
  )
  words = [[reply.strip(".").lower() for reply in row] for row in said]
  assert words == [["red", "circle"], ["circle", "blue"]]
