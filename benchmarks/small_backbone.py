"""Writes a two-layer backbone on which the paper's decoder can be trained.

That decoder needs each frame's tokens to pick up the time token before them. A
pretrained model has heads that look at nearby tokens; in a random one they take
very long to form. These weights are random but for two things, neither of which
uses a label: the first layer's heads start local, and the tower's output is
centred on empty backdrops.
"""

import pathlib

import numpy as np
import torch
import transformers

from vlm_jax.backbones import smolvlm
from vlm_jax.tasks.distime.datasets import scenes

# The rotary frequencies, fastest first, that make each key head near or wide.
_FREQUENCIES = (slice(0, 4), slice(2, 5))
_LOCAL_BIAS = 8**0.5


@torch.no_grad()
def write(folder: pathlib.Path) -> None:
  config, words = smolvlm.tiny()
  config["text_config"]["model_type"] = "qwen2"  # It has the biases.
  torch.manual_seed(0)
  model = transformers.AutoModelForImageTextToText.from_config(
    transformers.SmolVLMConfig(**config)
  )
  for name, weight in model.named_parameters():
    if weight.ndim > 1 and "position" not in name:
      quiet = "text_model" in name and name.split(".")[-2][0] in "qkd"
      weight.normal_(std=weight[0].numel() ** -0.5 * (0.3 if quiet else 1))

  # With rotary positions, a bias shared by queries and keys favours neighbours.
  attention = model.model.text_model.layers[0].self_attn
  for layer in (attention.q_proj, attention.k_proj):
    for group, frequencies in enumerate(_FREQUENCIES):
      layer.bias.view(2, -1, 16)[group, :, frequencies] = _LOCAL_BIAS

  rng, tower = np.random.default_rng(0), model.model.vision_model
  empty = np.stack([next(scenes.render(1, [], rng)) for _ in range(32)])
  pixels = torch.tensor(empty).permute(0, 3, 1, 2) / 127.5 - 1
  pixels = torch.nn.functional.interpolate(pixels, 64, mode="area")
  tower.post_layernorm.bias -= tower(pixels).last_hidden_state.mean((0, 1))

  model.save_pretrained(folder)
  words.save(folder)
