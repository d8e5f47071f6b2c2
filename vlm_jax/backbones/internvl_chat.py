"""InternVL2.5 in its makers' own layout, which DisTime's release shares."""

from collections.abc import Callable
import functools
import re
from typing import Any

import numpy as np

from vlm_jax.backbones import internvl
from vlm_jax.backbones import tables
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights

_LORA_SCALE = 2  # Their code fixes alpha at twice the rank.
_SHARED = (
  "hidden_size",
  "intermediate_size",
  "num_attention_heads",
  "num_hidden_layers",
  "hidden_act",
)


def native_config(config: dict[str, Any]) -> dict[str, Any]:
  """Returns the config of the same model as `transformers` has it."""
  vision, llm = config["vision_config"], config["llm_config"]
  tables.require(config, select_layer=-1, ps_version="v2", use_pooling=False)
  tables.require(llm, model_type=("qwen2", "internlm2", "llama"), bias=False)
  scaling = llm.get("rope_scaling") or llm.get("rope_parameters") or {}
  tables.require(scaling, type="dynamic", rope_type=("default", "dynamic"))
  text_keys = (*_SHARED, "num_key_value_heads", "rms_norm_eps", "vocab_size")
  vision_keys = (*_SHARED, "patch_size", "layer_norm_eps", "norm_type")
  qwen = llm["model_type"] == "qwen2"
  theta = llm.get("rope_theta") or scaling["rope_theta"]
  return dict(
    model_type="internvl",
    vision_config=dict(
      {key: vision[key] for key in vision_keys if key in vision},
      image_size=config.get("force_image_size") or vision["image_size"],
      attention_bias=vision["qkv_bias"],
      use_qk_norm=vision.get("qk_normalization", False),
    ),
    text_config=dict(
      {key: llm[key] for key in text_keys},
      # InternLM2 is Llama with other names.
      model_type="qwen2" if qwen else "llama",
      max_position_embeddings=llm.get("max_position_embeddings", 32768),
      rope_parameters=dict(rope_type="default", rope_theta=float(theta)),
    ),
    downsample_ratio=config.get("downsample_ratio", 0.5),
    tie_word_embeddings=llm.get("tie_word_embeddings", False),
    system_message=config.get("system_message"),
    first_token="" if qwen else "<s>",
  )


def _merged(*parts: Callable[[], np.ndarray]) -> np.ndarray:
  weight, a, b = (part().astype(np.float32) for part in parts)
  return weight + _LORA_SCALE * b @ a


def canonical(checkpoint: weights.Checkpoint) -> weights.Checkpoint:
  """Adds any unmerged adapters into their weights, as those are read."""
  wrappers = r"base_model\.model\.|base_layer\.|(?<=lora_[AB]\.)default\."
  tensors = {re.sub(wrappers, "", k): v for k, v in checkpoint.items()}
  for layer in [name.removesuffix(".weight") for name in tensors]:
    names = [f"{layer}.{part}weight" for part in ("", "lora_A.", "lora_B.")]
    if all(name in tensors for name in names):
      parts = [tensors.pop(name) for name in names]
      tensors[names[0]] = functools.partial(_merged, *parts)
  return tensors


def _internlm2_table(config: video_llm.Config) -> list[weights.Entry]:
  blocks, body = config.decoder.blocks, "language_model.model"
  linear = functools.partial(weights.linear, bias=False)
  rows = [weights.tensor(f"{body}.tok_embeddings.weight", "decoder/embedding")]
  if not config.decoder.tied_head:
    rows.append(weights.tensor("language_model.output.weight", "decoder/head"))
  rows += weights.norm(f"{body}.norm", "decoder/norm", bias=False)
  for i in range(blocks.depth):
    old, new = f"{body}.layers.{i}", f"decoder/blocks/layers_{i}"
    fused = [f"{new}/attention/{name}" for name in ("query", "key", "value")]
    rows += linear(f"{old}.attention.wqkv", *fused, groups=blocks.num_kv_heads)
    rows += linear(f"{old}.attention.wo", f"{new}/attention/out")
    for theirs, ours in (("w1", "gate"), ("w3", "up"), ("w2", "down")):
      rows += linear(f"{old}.feed_forward.{theirs}", f"{new}/mlp/{ours}")
    for theirs, ours in (("attention", "attention"), ("ffn", "mlp")):
      rows += weights.norm(
        f"{old}.{theirs}_norm", f"{new}/{ours}_norm", bias=False
      )
  return rows


def table(config: video_llm.Config, llm_type: str) -> list[weights.Entry]:
  vision, start = config.vision, "vision_model.embeddings"
  rows = internvl.embeddings_table(
    vision,
    f"{start}.patch_embedding",
    f"{start}.class_embedding",
    f"{start}.position_embedding",
  )
  for i in range(vision.blocks.depth):
    old, new = (
      f"vision_model.encoder.layers.{i}",
      f"vision/tower/blocks/layers_{i}",
    )
    fused = [f"{new}/attention/{name}" for name in ("query", "key", "value")]
    rows += weights.linear(
      f"{old}.attn.qkv", *fused, bias=vision.blocks.qkv_bias
    )
    rows += weights.linear(f"{old}.attn.proj", f"{new}/attention/out")
    rows += tables.mlp_table(old, new)
    for number, part in ((1, "attention"), (2, "mlp")):
      rows += weights.norm(f"{old}.norm{number}", f"{new}/{part}_norm")
      rows.append(weights.tensor(f"{old}.ls{number}", f"{new}/{part}_scale"))
  rows += weights.norm("mlp1.0", "vision/connector_norm")
  rows += weights.linear("mlp1.1", "vision/connector_0")
  rows += weights.linear("mlp1.3", "vision/connector_1")
  if llm_type == "internlm2":
    return rows + _internlm2_table(config)
  return rows + tables.decoder_table(
    config.decoder, "language_model.model", "language_model.lm_head"
  )
