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


class DisTime(torch.nn.Module):
  """Unlike the official code, it makes logits only at labels."""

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
    self.register_buffer("added", _tensor(params["added_embedding"]).to(dtype))
    self._caches: dict[int, Any] = {}
    self._compiled_next = torch.compile(
      self._next, dynamic=False, mode="reduce-overhead"
    )

  def blocks(self) -> list[torch.nn.Module]:
    """Returns the layers of the tower and of the decoder."""
    layer = transformers.modeling_layers.GradientCheckpointingLayer
    return [m for m in self.base.modules() if isinstance(m, layer)]

  def merge_adapters(self) -> None:
    for name, module in [*self.text.named_modules()]:
      if isinstance(module, peft.tuners.lora.LoraLayer):
        module.merge()
        self.text.set_submodule(name, module.base_layer)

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

  def _embed(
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
    return x

  def _hidden(
    self, visual: torch.Tensor, texts: Sequence[Sequence[int]], stamps: Any
  ) -> Sequence[torch.Tensor]:
    """Returns each text's states. Several share one copy of the video."""
    x = self._embed(visual, [t for text in texts for t in text], stamps)
    lengths, packing = [len(self.opening), *map(len, texts)], {}
    if len(texts) > 1:
      own = torch.repeat_interleave(torch.tensor(lengths)).to(x.device)
      mask = ((own[:, None] == own) | (own == 0)).tril()[None]
      packing = dict(attention_mask=mask[None], position_ids=mask.sum(-1) - 1)
    out = self.text(inputs_embeds=x[None], use_cache=False, **packing)
    return out.last_hidden_state[0].split(lengths)[1:]

  def _decode(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    logits = self.decoder(hidden.float()).unflatten(-1, (2, -1))
    return logits, logits.softmax(-1) @ self.anchors / self.anchors[-1]

  def _logits(self, states: torch.Tensor) -> torch.Tensor:
    added = states.float() @ self.added_head.T
    return torch.cat([self.base.lm_head(states).float(), added], -1)

  @torch.no_grad()
  def ground(
    self, visual: torch.Tensor, asked: Sequence[prompts.Dialogue]
  ) -> list[list[float]]:
    each = self._hidden(visual, [prompt.tokens for prompt in asked], ())
    _, bounds = self._decode(torch.stack([hidden[-1] for hidden in each]))
    return bounds.sort().values.tolist()

  def _next(self, x: torch.Tensor, cache: Any) -> tuple[torch.Tensor, ...]:
    """Returns the next tokens, and what the model reads for them."""
    out = self.text(inputs_embeds=x, cache=cache, use_cache=True)
    hidden = out.last_hidden_state[:, -1:]
    ids = self._logits(hidden).argmax(-1)
    x = self.text.embed_tokens(ids.clamp(max=self.stamp - 1))
    x = torch.where((ids > self.stamp)[..., None], self.added[1], x)
    time = self._encode(self._decode(hidden)[1])
    return ids, torch.where((ids == self.stamp)[..., None], time, x)

  @torch.no_grad()
  def generate(
    self,
    videos: Sequence[torch.Tensor],
    prompt: prompts.Dialogue,
    steps: int,
    *,
    static: bool,
  ) -> np.ndarray:
    """Continues greedily; a `static` cache lets a whole step be compiled."""
    x = torch.stack([self._embed(v, prompt.tokens, ()) for v in videos])
    config, advance = self.text.config, self._next
    cache = transformers.DynamicCache(config=config)
    if static:
      empty = transformers.StaticCache(config, x.shape[1] + steps)
      cache = self._caches.setdefault(len(x), empty)
      advance = self._compiled_next
      cache.reset()
    with torch.compiler.set_stance("force_eager"):
      ids, x = self._next(x, cache)
    said = [ids]
    for _ in range(steps - 1):
      # CUDA graphs overwrite their outputs.
      ids, x = (out.clone() for out in advance(x, cache))
      said.append(ids)
    return torch.cat(said, 1).cpu().numpy()

  def loss(
    self, visual: torch.Tensor, dialogues: Sequence[prompts.Dialogue]
  ) -> torch.Tensor:
    """Returns the sum over dialogues."""
    each = self._hidden(
      visual,
      [dialogue.tokens[:-1] for dialogue in dialogues],
      [stamp for dialogue in dialogues for stamp in dialogue.stamps],
    )
    said = [np.flatnonzero(dialogue.labelled) for dialogue in dialogues]
    states = [hidden[at - 1] for hidden, at in zip(each, said, strict=True)]
    logits = self._logits(torch.cat(states)).split([*map(len, said)])
    return sum(map(self._loss, each, logits, dialogues, strict=True))

  def _loss(
    self, hidden: torch.Tensor, logits: torch.Tensor, dialogue: prompts.Dialogue
  ) -> torch.Tensor:
    labels = np.compress(dialogue.labelled, dialogue.tokens)
    labels = torch.tensor(labels, device=hidden.device)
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
    distance = (guess - true).mean()
    hull = (high[1] - low[0]).maximum(distance.detach().abs()).clamp(min=1 / 64)
    return (
      functional.cross_entropy(logits, labels)
      + functional.cross_entropy(time_logits, shares)
      + 1
      - iou
      + (distance / hull) ** 2
      + (guess[0] - guess[1] - 1 / 32).relu()
    )
