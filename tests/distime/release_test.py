"""Imports a checkpoint under the released names, and checks its answer."""

import numpy as np
import pytest
import torch

from tests import support
from tests.backbones import oracles
import vlm_jax
from vlm_jax.backbones import internvl
from vlm_jax.backbones import pretrained
from vlm_jax.data import video

SPECIAL = [*oracles.SPECIAL, "<TIME_STAMP>", "<FRAME_TIME_REF>"]


def _mlp(*widths):
  first, second, third = (
    torch.nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False)
  )
  return torch.nn.Sequential(
    first, torch.nn.ReLU(), second, torch.nn.ReLU(), third
  )


def _write(folder, model, decoder, encoder):
  """Stores the model with an adapter split off from each attention output."""
  config, tensors = oracles.original_layout(model)
  config |= dict(dec_reg=32, enc_sigma=1, layer_num=3, use_llm_lora=4)
  config["llm_config"]["vocab_size"] += 2
  stored = {"time_project.project": torch.arange(33.0)}
  for name, value in tensors.items():
    name = name.replace("language_model.", "language_model.base_model.model.")
    if name.endswith(("o_proj.weight", "wqkv.weight")):
      a, b = (
        0.1 * torch.randn(4, value.shape[1]),
        0.1 * torch.randn(len(value), 4),
      )
      for part, tensor in (
        ("base_layer", value - 2 * b @ a),
        ("lora_A.default", a),
        ("lora_B.default", b),
      ):
        stored[name.replace("weight", f"{part}.weight")] = tensor
    else:
      stored[name] = value
  for name, mlp in (("time_gen", decoder), ("time_enc", encoder)):
    for index in range(3):
      for part, value in mlp[2 * index].state_dict().items():
        stored[f"{name}.layers.{index}.{part}"] = value
  return oracles.save_original(folder, config, stored, SPECIAL)


@pytest.mark.parametrize("kind", ["qwen2", "llama"])
@torch.no_grad()
def test_release_gives_the_reference_span(kind, tmp_path):
  model = oracles.internvl(kind)
  model.resize_token_embeddings(oracles.VOCABULARY + 2, mean_resizing=False)
  decoder, encoder = _mlp(32, 32, 32, 66), _mlp(66, 32, 32, 32)
  decoder[-1].weight *= 30  # Makes the span depend on every part of the prompt.
  folder = _write(tmp_path / "release", model, decoder, encoder)
  path = support.render(tmp_path / "a.mp4", 100, ("a red circle", 20, 50))

  [result] = vlm_jax.load(folder, {"dtype": "float32"}).predict(path, "a ball")

  backbone = pretrained.fetch(str(folder))
  frame = f"<FRAME_TIME_REF>: <img>{'<IMG_CONTEXT>' * 4}</img>"
  prompt = (
    "<s>" * (kind == "llama")
    + f"<|im_start|>system\n{internvl.SYSTEM}<|im_end|>\n<|im_start|>user\n"
    + "\n".join([frame] * 16)
    + "Give you a textual query: 'a ball'. When does the described content "
    "occur in the video? Please return the timestamp in seconds.<|im_end|>\n"
    "<|im_start|>assistant\nThe event is depicted at "
  )
  ids = torch.tensor(backbone.tokenizer._backend.encode(prompt).ids)
  times = np.array([int(99 / 32 + round(99 / 16 * i)) for i in range(16)]) / 10
  steps = torch.arange(33.0)
  spread = torch.softmax(
    -((steps - torch.tensor(times * 3.2).float()[:, None]) ** 2) / 2, -1
  )
  x = model.get_input_embeddings()(ids)
  x[ids == oracles.VOCABULARY + 1] = encoder(spread.repeat(1, 2))
  pixels = oracles.pixels(
    video.read_frames(path, times, 32), backbone.config.vision
  )
  features = model.model.get_image_features(
    pixels, return_dict=True
  ).pooler_output
  x[ids == oracles.IMAGE] = features.reshape(-1, 32)
  hidden = model.model.language_model(inputs_embeds=x[None]).last_hidden_state[
    0, -1
  ]
  expected = decoder(hidden).reshape(2, 33).softmax(-1) @ steps / 3.2
  np.testing.assert_allclose(
    result["spans"][0][:2], np.sort(expected), atol=2e-3
  )
  assert result["text"].startswith("The event is depicted at ")
