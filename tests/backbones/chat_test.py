"""Asking a real vision-language model about a picture."""

import numpy as np
from PIL import Image
from PIL import ImageDraw

from vlm_jax.backbones import chat


def test_each_prompt_gets_its_own_answer():
  model = chat.Chat("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "float32", 4)
  picture = Image.new("RGB", (model.side,) * 2, "white")
  ImageDraw.Draw(picture).ellipse((100, 100, 400, 400), "red")
  prompts = [
    f"What {kind} is this? Answer in one word." for kind in ("color", "shape")
  ]
  colour, shape = model(np.asarray(picture), prompts)
  assert "red" in colour.lower() and "circle" in shape.lower()
