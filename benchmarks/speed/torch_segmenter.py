"""ZegCLIP and CLIP-RC written plainly in PyTorch, under the releases' names."""

import collections
import pathlib
from typing import Any

import torch
from torch import nn
from torch.nn import functional
import transformers

from vlm_jax import files
from vlm_jax.backbones import clip
from vlm_jax.tasks import segmentation

_SIDE = 4  # Regions.
_HEADS = 8
_DROPOUT = 0.1


def _up(x: torch.Tensor, side: int) -> torch.Tensor:
  return functional.interpolate(x, (side, side), mode="bilinear")


class _QuickGelu(nn.Module):
  def forward(self, x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.702 * x)


class _Block(nn.Module):
  def __init__(self, config: Any) -> None:
    super().__init__()
    width, inner = config.hidden_size, config.intermediate_size
    self.attn = nn.MultiheadAttention(
      width, config.num_attention_heads, batch_first=True
    )
    self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
    self.mlp = nn.Sequential(
      collections.OrderedDict(
        c_fc=nn.Linear(width, inner),
        gelu=_QuickGelu(),
        c_proj=nn.Linear(inner, width),
      )
    )

  def forward(self, x: torch.Tensor, hidden: Any) -> torch.Tensor:
    y = self.ln_1(x)
    x = x + self.attn(y, y, y, need_weights=False, attn_mask=hidden)[0]
    return x + self.mlp(self.ln_2(x))


def _blocks(config: Any) -> nn.Module:
  layers = [_Block(config) for _ in range(config.num_hidden_layers)]
  return nn.ModuleDict({"resblocks": nn.ModuleList(layers)})


def _random(*shape: int, scale: float = 0.03) -> nn.Parameter:
  return nn.Parameter(scale * torch.randn(shape))


class _Backbone(nn.Module):
  def __init__(self, config: Any, side: int, prompts: int, regional: bool):
    super().__init__()
    vision = config.vision_config
    width, patch = vision.hidden_size, vision.patch_size
    self.conv1 = nn.Conv2d(3, width, patch, patch, bias=False)
    self.class_embedding = _random(width)
    self.positional_embedding = _random(1 + (side // patch) ** 2, width)
    self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
    self.transformer = _blocks(vision)
    self.proj = _random(width, config.projection_dim)
    self.regions = _SIDE**2 * regional
    mask = None
    if regional:
      self.region_level_bridge = _random(self.regions, width)
      mask = ~torch.tensor(
        segmentation.region_mask(side // patch, _SIDE, prompts)
      )
    self.register_buffer("hidden", mask, persistent=False)
    self.requires_grad_(False)
    self.prompt_embeddings = _random(1, prompts, width)
    self.deep_prompt_embeddings = _random(
      vision.num_hidden_layers - 1, prompts, width
    )
    self.prompt_proj = nn.Linear(width, width)
    self.prompt_norm = nn.LayerNorm(width, 1e-6)

  def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
    batch = len(pixels)
    token = 2 * self.class_embedding.expand(batch, 1, -1)
    x = torch.cat([token, self.conv1(pixels).flatten(2).mT], 1)
    x, length = x + self.positional_embedding, x.shape[1]
    if self.regions:
      x = torch.cat([x, self.region_level_bridge.expand(batch, -1, -1)], 1)
    x = self.ln_pre(x)
    each = torch.cat([self.prompt_embeddings, self.deep_prompt_embeddings])
    for block, prompts in zip(self.transformer.resblocks, each, strict=True):
      prompts = self.prompt_proj(prompts).expand(batch, -1, -1)
      prompts = functional.dropout(prompts, _DROPOUT, self.training)
      x = block(torch.cat([x[:, :1], prompts, x[:, 1:]], 1), self.hidden)
      x = torch.cat([x[:, :1], x[:, 1 + prompts.shape[1] :]], 1)
    x = torch.cat([self.prompt_norm(x[:, :length]), x[:, length:]], 1)
    y = functional.normalize(self.ln_post(x) @ self.proj, dim=-1)
    return y[:, :1], y[:, 1:length], y[:, length:]


class _Layer(nn.Module):
  def __init__(self, width: int) -> None:
    super().__init__()
    self.multihead_attn = nn.ModuleDict(
      {name: nn.Linear(width, width) for name in ("q", "k", "v", "proj")}
    )
    self.linear1 = nn.Linear(width, 4 * width)
    self.linear2 = nn.Linear(4 * width, width)
    self.norm2, self.norm3 = nn.LayerNorm(width), nn.LayerNorm(width)
    self.drop = nn.Dropout(_DROPOUT)

  def heads(self, name: str, x: torch.Tensor) -> torch.Tensor:
    return (
      self.multihead_attn[name](x).unflatten(-1, (_HEADS, -1)).transpose(1, 2)
    )

  def forward(self, x: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    y = functional.scaled_dot_product_attention(
      self.heads("q", x),
      self.heads("k", memory),
      self.heads("v", memory),
      dropout_p=_DROPOUT * self.training,
    )
    y = self.multihead_attn["proj"](y.transpose(1, 2).flatten(2))
    x = self.norm2(x + self.drop(y))
    y = self.linear2(self.drop(self.linear1(x).relu()))
    return self.norm3(x + self.drop(y))


def _stack(width: int) -> nn.Module:
  layers = nn.ModuleList(_Layer(width) for _ in range(3))
  return nn.ModuleDict({"layers": layers})


def _described(context: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
  related = context[:, :, None] * text
  return torch.cat([related, text.expand_as(related)], -1).flatten(1, 2)


class _ZegHead(nn.Module):
  def __init__(self, width: int) -> None:
    super().__init__()
    self.q_proj, self.decoder_1 = nn.Linear(2 * width, width), _stack(width)

  def forward(
    self, features: tuple, text: torch.Tensor, recover: bool
  ) -> tuple:
    whole, patches, _ = features
    *layers, last = self.decoder_1.layers
    x = self.q_proj(_described(whole, text))
    for layer in layers:
      x = layer(x, patches)
    q, k = last.heads("q", x), last.heads("k", patches)
    return (q @ k.mT / q.shape[-1] ** 0.5).mean(1), 0


class _RegionHead(nn.Module):
  def __init__(self, width: int) -> None:
    super().__init__()
    self.q_proj = nn.Linear(2 * width, width)
    self.lateral_proj = nn.Linear(3 * width, width)
    self.decoder_q, self.decoder_v = _stack(width), _stack(width)
    # Random logits would be so large that their sigmoids tie at 1.
    nn.init.constant_(self.decoder_q.layers[-1].norm3.weight, 0.1)
    self.recovery_decoder = nn.ModuleDict(
      dict(
        decouple_q=nn.ModuleList([_Layer(width)]),
        decouple_v=nn.ModuleList([_Layer(width)]),
        linear_q_in=nn.Linear(width, width),
        linear_k_in=nn.Linear(width, width),
        linear_q_out=nn.Linear(width, 2 * width),
        linear_k_out=nn.Linear(width, width),
      )
    )

  def forward(
    self, features: tuple, text: torch.Tensor, recover: bool
  ) -> tuple:
    whole, patches, regions = features
    grid = round(patches.shape[1] ** 0.5)
    spread = _up(regions.mT.unflatten(-1, (_SIDE, _SIDE)), grid).flatten(2).mT
    v = self.lateral_proj(
      torch.cat([spread, whole.expand_as(patches), patches], -1)
    )
    described = _described(regions + whole, text)
    q = self.q_proj(described)
    for of_q, of_v in zip(
      self.decoder_q.layers, self.decoder_v.layers, strict=True
    ):
      q, v = of_q(q, v), of_v(v, q)
    logits = (q @ v.mT).unflatten(1, (_SIDE**2, -1)).mean(1)
    if not recover:
      return logits, 0
    r = self.recovery_decoder
    q, v = r.linear_q_in(q), r.linear_k_in(v)
    q, v = r.decouple_q[0](q, v), r.decouple_v[0](v, q)
    error = functional.l1_loss(r.linear_q_out(q), described.detach())
    return logits, error + functional.l1_loss(
      r.linear_k_out(v), patches.detach()
    )


class _Sums(nn.Module):
  """All that the loss needs from each class's pixels."""

  def forward(self, z: torch.Tensor, labels: torch.Tensor) -> tuple:
    z = z.float().flatten(2)
    ids = torch.arange(z.shape[1], device=z.device)
    t = (labels.flatten(1)[:, None] == ids[:, None]).float()
    p = z.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(
      z, t, reduction="none"
    )
    focal = ((0.75 - 0.5 * t) * (t - p) ** 2 * entropy).mean(-1).sum()
    if torch.compiler.is_compiling():  # Fused, all classes cost no more.
      return focal, (p * t).sum(-1), p.sum(-1), t.sum(-1)
    present = t.any(-1)
    p, t = p[present], t[present]
    return focal, (p * t).sum(-1), p.sum(-1), t.sum(-1)


class Segmenter(nn.Module):
  """Random weights of a CLIP's size; `save` writes them as a release."""

  def __init__(self, config: Any, head: str, side: int, prompts: int) -> None:
    super().__init__()
    self.config, regional = config, head == "clip_rc"
    self.backbone = _Backbone(config, side, prompts, regional)
    self.decode_head = (_RegionHead if regional else _ZegHead)(
      config.projection_dim
    )
    text, width = config.text_config, config.text_config.hidden_size
    self.text_encoder = nn.ModuleDict(
      dict(
        token_embedding=nn.Embedding(text.vocab_size, width),
        transformer=_blocks(text),
        ln_final=nn.LayerNorm(width),
      )
    )
    self.text_encoder.positional_embedding = _random(
      text.max_position_embeddings, width
    )
    self.text_encoder.text_projection = _random(width, config.projection_dim)
    self.text_encoder.requires_grad_(False)
    self.sums = _Sums()

  def parts(self) -> list[nn.Module]:
    """Returns the modules that do nearly all the work."""
    return [m for m in self.modules() if isinstance(m, _Block | _Layer | _Sums)]

  def forward(
    self, images: torch.Tensor, text: torch.Tensor, recover: bool = False
  ) -> tuple:
    """Maps RGB [B, S, S, 3] to logits [B, C, S, S] and the recovery error."""
    mean = torch.tensor([123.675, 116.28, 103.53], device=images.device)
    std = torch.tensor([58.395, 57.12, 57.375], device=images.device)
    pixels = ((images - mean) / std).permute(0, 3, 1, 2).to(text.dtype)
    logits, error = self.decode_head(self.backbone(pixels), text, recover)
    grid = round(logits.shape[-1] ** 0.5)
    return _up(logits.unflatten(-1, (grid, grid)), images.shape[1]), error

  def loss(
    self, images: torch.Tensor, text: torch.Tensor, labels: torch.Tensor
  ) -> torch.Tensor:
    """The VOC recipe's loss; a negative label is of no class."""
    z, error = self(images, text, recover=True)
    focal, both, guessed, true = self.sums(z, labels)
    present = true > 0
    dice = ((1 - (2 * both + 1) / (guessed + true + 1)) * present).sum()
    return (100 * focal + dice) / present.sum().clamp(min=1) + 2 * error

  def save(self, folder: pathlib.Path) -> pathlib.Path:
    """Writes CLIP's description, and returns the checkpoint beside it."""
    files.write(folder / "config.json", self.config.to_json_string())
    clip.tiny()[1].save(folder)
    torch.save({"meta": {}, "state_dict": self.state_dict()}, folder / "a.pth")
    return folder / "a.pth"


def clip_config(full_size: bool) -> Any:
  """Returns a tiny CLIP, or ViT-B/16 with the tiny one's text tower."""
  config = clip.tiny()[0]
  if full_size:
    config |= dict(vision_config=dict(patch_size=16), projection_dim=512)
  return transformers.CLIPConfig(**config)
