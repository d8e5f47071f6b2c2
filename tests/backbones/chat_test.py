"""Asking a real vision-language model about a picture."""

import numpy as np
from PIL import Image
from PIL import ImageDraw
import pytest

from vlm_jax.backbones import chat


@pytest.mark.slow
@pytest.mark.usefixtures("one_device")
def test_each_picture_and_prompt_gets_its_own_answer():
  model = chat.Chat("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "float32", 4)

  def disc(colour):
    picture = Image.new("RGB", (model.side,) * 2, "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 400, 400), colour)
    return np.asarray(picture)

  colour, shape = (
    f"What {kind} is this? Answer in one word." for kind in ("color", "shape")
  )
  seen = model.see([disc("red"), disc("blue")])
  said = model(seen, [(colour, shape), (f"Look. {shape}", colour)])
  words = [[reply.strip(".").lower() for reply in row] for row in said]
  assert words == [["red", "circle"], ["circle", "blue"]]
