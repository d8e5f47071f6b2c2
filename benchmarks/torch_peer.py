"""The paper's DisTime on `transformers` and `peft`, holding our weights."""

from collections.abc import Mapping, Sequence
import re
from typing import Any

import numpy as np
import peft
import torch
from torch.nn import functional
import transformers

from vlm_jax.backbones import hub
from vlm_jax.tasks.distime import prompts

_NAMES = {
  "q": "attention/query",
  "k": "attention/key",
  "v": "attention/value",
  "o": "attention/out",
  "gate": "mlp/gate",
  "up": "mlp/up",
  "down": "mlp/down",
}


def _tensor(array: Any) -> torch.Tensor:
  return torch.tensor(np.asarray(array, np.float32))


def _mlp(params: Mapping[str, Any], name: str) -> torch.nn.Module:
  layers: list[torch.nn.Module] = []
  for index in range(3):
    kernel = _tensor(params[f"{name}/layers_{index}/kernel"])
    layer = torch.nn.Linear(*kernel.shape)
    layer.weight.data = kernel.T.contiguous()
    layer.bias.data = _tensor(params[f"{name}/layers_{index}/bias"])
    layers += [layer, torch.nn.ReLU()]
  return torch.nn.Sequential(*layers[:-1])


class Peer(torch.nn.Module):
  """Runs one query at a time, as the official code does.

  It is leaner than that code in one way: logits exist only at labels.
  """

  def __init__(
    self, task: Any, params: Mapping[str, Any], dtype: torch.dtype
  ) -> None:
    super().__init__()
    own = task.config.model
    self.dtype, self.stamp = dtype, task.prompter.stamp
    self.side, vision = task.frame_shape[1], task.backbone.config.vision
    self.opening = task.prompter.opening(own.num_frames, self.side**2)
    self.register_buffer("colours", 255 * _tensor([vision.mean, vision.std]))
    self.base = transformers.AutoModelForImageTextToText.from_pretrained(
      hub.locate(own.backbone), dtype=dtype, attn_implementation="sdpa"
    ).requires_grad_(False)
    lora = peft.LoraConfig(
      r=own.lora.rank,
      lora_alpha=own.lora.alpha,
      target_modules=[
        f"{theirs}_proj"
        for theirs, ours in _NAMES.items()
        if ours.partition("/")[2] in own.lora.targets
      ],
    )
    self.text = peft.inject_adapter_in_model(lora, self.base.get_decoder())
    for table in (self.text.embed_tokens, self.base.lm_head):
      table.requires_grad_(own.train_vocabulary)
    for name, weight in self.text.named_parameters():
      if found := re.search(r"(\d+)\.\w+\.(\w+)_proj\.lora_(.)", name):
        layer = f"layers_{found[1]}/{_NAMES[found[2]]}"
        path = f"backbone/decoder/blocks/{layer}/lora_{found[3].lower()}"
        weight.data = _tensor(params[path]).to(dtype)
    self.decoder, self.encoder = (
      _mlp(params, "time_decoder"),
      _mlp(params, "time_encoder"),
    )
    self.added_head = torch.nn.Parameter(_tensor(params["added_head"]))
    self.register_buffer("anchors", torch.arange(float(own.num_anchors)))

  @torch.no_grad()
  def features(self, frames: np.ndarray) -> torch.Tensor:
    """Maps RGB [T, H, H, 3] to visual tokens [T * n, D]."""
    mean, std = self.colours
    pixels = (torch.tensor(frames, device=mean.device) - mean) / std
    pixels, model = pixels.permute(0, 3, 1, 2).to(self.dtype), self.base.model
    if hasattr(model, "connector"):
      tokens = model.connector(model.vision_model(pixels).last_hidden_state).mT
    else:
      tokens = model.get_image_features(pixels).pooler_output.mT
    grids = tokens.unflatten(2, (round(tokens.shape[2] ** 0.5), -1))
    pooled = functional.adaptive_avg_pool2d(grids, self.side)
    return pooled.flatten(2).transpose(1, 2).flatten(0, 1)

  def _encode(self, bounds: torch.Tensor) -> torch.Tensor:
    distance = self.anchors - bounds[..., None] * self.anchors[-1]
    return self.encoder((-(distance**2) / 2).softmax(-1).flatten(-2)).to(
      self.dtype
    )

  def _hidden(
    self, visual: torch.Tensor, tokens: Sequence[int], stamps: Any
  ) -> torch.Tensor:
    ids = torch.tensor([*self.opening, *tokens], device=visual.device)
    x = self.text.embed_tokens(ids.clamp(0, self.stamp - 1))
    x[ids == prompts.VISUAL] = visual
    count = len(visual) // self.side**2
    times = (torch.arange(count, device=visual.device) + 0.5) / count
    x[ids == self.stamp + 1] = self._encode(torch.stack([times, times], -1))
    if stamps:
      x[ids == self.stamp] = self._encode(self.anchors.new_tensor(stamps))
    hidden = self.text(inputs_embeds=x[None], use_cache=False).last_hidden_state
    return hidden[0, len(self.opening) :]

  def _decode(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    logits = self.decoder(hidden.float()).reshape(2, -1)
    return logits, logits.softmax(-1) @ self.anchors / self.anchors[-1]

  @torch.no_grad()
  def ground(
    self, visual: torch.Tensor, prompt: prompts.Dialogue
  ) -> list[float]:
    return sorted(
      self._decode(self._hidden(visual, prompt.tokens, ())[-1])[1].tolist()
    )

  def loss(
    self, visual: torch.Tensor, dialogue: prompts.Dialogue
  ) -> torch.Tensor:
    hidden = self._hidden(visual, dialogue.tokens[:-1], dialogue.stamps)
    said = np.flatnonzero(dialogue.labelled)
    states = hidden[said - 1]
    logits = torch.cat(
      [self.base.lm_head(states).float(), states.float() @ self.added_head.T],
      -1,
    )
    labels = torch.tensor(dialogue.tokens, device=visual.device)[said]
    time_logits, guess = self._decode(
      hidden[dialogue.tokens.index(self.stamp) - 1]
    )
    true = self.anchors.new_tensor(dialogue.stamps[0])
    shares = (
      1 - (self.anchors - true[:, None] * self.anchors[-1]).abs()
    ).relu()
    low, high = torch.minimum(guess, true), torch.maximum(guess, true)
    both = (low[1] - high[0]).relu()
    iou = both / (guess.diff() + true.diff() - both).clamp(min=1e-6)[0]
    return (
      functional.cross_entropy(logits, labels)
      + functional.cross_entropy(time_logits, shares)
      + 1
      - iou
      + ((guess - true).mean() / (high[1] - low[0])) ** 2
    )
