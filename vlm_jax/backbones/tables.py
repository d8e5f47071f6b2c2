"""Configs and name tables of the towers that several models are built from."""

import re
from typing import Any

from vlm_jax import errors
from vlm_jax.backbones import decoder
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import vit
from vlm_jax.backbones import weights
from vlm_jax.layers import transformer

_ACTIVATIONS = {
  "gelu": "gelu",
  "gelu_pytorch_tanh": "gelu_tanh",
  "quick_gelu": "gelu_sigmoid",
  "silu": "silu",
}


def require(config: dict[str, Any], **supported: Any) -> None:
  """Refuses a config that sets a key to anything but a supported value."""
  for key, values in supported.items():
    values = values if isinstance(values, tuple) else (values,)
    if config.get(key, values[0]) not in values:
      raise errors.UserError(
        f"The model's config has {key}={config[key]!r}; only "
        f"{' or '.join(map(repr, values))} is supported."
      )


def blocks_config(config: dict[str, Any], **options: Any) -> transformer.Config:
  """Reads the keys that all `transformers` tower configs share."""
  require(config, hidden_act=tuple(_ACTIVATIONS))
  width, heads = config["hidden_size"], config["num_attention_heads"]
  return transformer.Config(
    width=width,
    depth=config["num_hidden_layers"],
    num_heads=heads,
    num_kv_heads=config.get("num_key_value_heads") or heads,
    head_dim=config.get("head_dim") or width // heads,
    mlp_width=config["intermediate_size"],
    norm_eps=config.get("rms_norm_eps") or config["layer_norm_eps"],
    activation=_ACTIVATIONS[config["hidden_act"]],
    **options,
  )


def decoder_config(config: dict[str, Any], tied_head: bool) -> decoder.Config:
  """Reads a Llama or Qwen2 config."""
  require(
    config,
    model_type=("llama", "qwen2"),
    attention_bias=False,
    mlp_bias=False,
    use_sliding_window=False,
  )
  # Dynamic scaling only starts past the trained context length.
  require(config["rope_parameters"], rope_type=("default", "dynamic"))
  blocks = blocks_config(
    config,
    norm="rms",
    gated_mlp=True,
    qkv_bias=config["model_type"] == "qwen2",
    bias=False,
    rope_theta=float(config["rope_parameters"]["rope_theta"]),
  )
  return decoder.Config(blocks, config["vocab_size"], tied_head)


def decoder_table(
  config: decoder.Config, body: str, head: str
) -> list[weights.Entry]:
  """Returns the table of a Llama or Qwen2 decoder."""
  table = [weights.tensor(f"{body}.embed_tokens.weight", "decoder/embedding")]
  table += weights.norm(f"{body}.norm", "decoder/norm", bias=False)
  if not config.tied_head:
    table.append(weights.tensor(f"{head}.weight", "decoder/head"))
  for i in range(config.blocks.depth):
    theirs, ours = f"{body}.layers.{i}", f"decoder/blocks/layers_{i}"
    for name in ("query", "key", "value", "out"):
      table += weights.linear(
        f"{theirs}.self_attn.{name[0]}_proj",
        f"{ours}/attention/{name}",
        bias=config.blocks.qkv_bias and name != "out",
      )
    for name in ("gate", "up", "down"):
      table += weights.linear(
        f"{theirs}.mlp.{name}_proj", f"{ours}/mlp/{name}", bias=False
      )
    for old, new in (("input", "attention"), ("post_attention", "mlp")):
      table += weights.norm(
        f"{theirs}.{old}_layernorm", f"{ours}/{new}_norm", bias=False
      )
  return table


def mlp_table(theirs: str, ours: str) -> list[weights.Entry]:
  """Returns the table of a plain two-layer MLP."""
  table = weights.linear(f"{theirs}.mlp.fc1", f"{ours}/mlp/up")
  return table + weights.linear(f"{theirs}.mlp.fc2", f"{ours}/mlp/down")


def patches_table(
  config: vit.Config, theirs: str, ours: str
) -> list[weights.Entry]:
  """Returns the table of a patch convolution, which we run as a product."""
  shape = (config.blocks.width, 3, config.patch_size, config.patch_size)
  table = [weights.tensor(f"{theirs}.weight", f"{ours}/patches/weight", *shape)]
  bias = weights.tensor(f"{theirs}.bias", f"{ours}/patches/bias")
  return table + [bias] * config.patch_bias


def encoder_table(depth: int, theirs: str, ours: str) -> list[weights.Entry]:
  """Returns the table of the blocks of a CLIP or SigLIP tower."""
  table = []
  for i in range(depth):
    old, new = f"{theirs}.encoder.layers.{i}", f"{ours}/blocks/layers_{i}"
    for short, name in (("q", "query"), ("k", "key"), ("v", "value")):
      table += weights.linear(
        f"{old}.self_attn.{short}_proj", f"{new}/attention/{name}"
      )
    table += weights.linear(f"{old}.self_attn.out_proj", f"{new}/attention/out")
    table += mlp_table(old, new)
    table += weights.norm(f"{old}.layer_norm1", f"{new}/attention_norm")
    table += weights.norm(f"{old}.layer_norm2", f"{new}/mlp_norm")
  return table


def text_encoder_table(depth: int) -> list[weights.Entry]:
  """Returns the table of such a text tower, without its projection."""
  embeddings = "text_model.embeddings"
  return [
    weights.tensor(f"{embeddings}.token_embedding.weight", "text/embedding"),
    weights.tensor(f"{embeddings}.position_embedding.weight", "text/positions"),
    *encoder_table(depth, "text_model", "text"),
    *weights.norm("text_model.final_layer_norm", "text/norm"),
  ]


def siglip_vision_config(config: dict[str, Any], **options: Any) -> vit.Config:
  return vit.Config(
    blocks_config(config), config["patch_size"], config["image_size"], **options
  )


def siglip_vision_table(
  config: vit.Config, theirs: str, ours: str
) -> list[weights.Entry]:
  """Returns the table of a SigLIP image tower, without its pooling head."""
  embeddings = f"{theirs}.embeddings"
  table = patches_table(config, f"{embeddings}.patch_embedding", ours)
  table.append(
    weights.tensor(
      f"{embeddings}.position_embedding.weight", f"{ours}/positions"
    )
  )
  table += encoder_table(config.blocks.depth, theirs, ours)
  if config.final_norm:
    table += weights.norm(f"{theirs}.post_layernorm", f"{ours}/norm")
  return table


def chatml(system: str) -> video_llm.ChatFormat:
  return video_llm.ChatFormat(
    opening=f"<|im_start|>system\n{system}<|im_end|>\n",
    user="<|im_start|>user\n",
    assistant="<|im_start|>assistant\n",
    stop="<|im_end|>",
  )


def llava_names(checkpoint: weights.Checkpoint) -> weights.Checkpoint:
  """Gives tensors of LLaVA's kind of model the names that the Hub's have."""

  def rename(name: str) -> str:
    name = re.sub(r"^model\.language_model", "language_model.model", name)
    name = re.sub(r"^lm_head", "language_model.lm_head", name)
    return name.removeprefix("model.")

  return {rename(name): read for name, read in checkpoint.items()}


def llava_table(config: video_llm.Config) -> list[weights.Entry]:
  """Returns the table of such a model's projector and decoder."""
  table = decoder_table(
    config.decoder, "language_model.model", "language_model.lm_head"
  )
  for i in range(2):
    table += weights.linear(
      f"multi_modal_projector.linear_{i + 1}",
      f"vision/connector_{i}",
      bias=config.connector.bias,
    )
  return table
