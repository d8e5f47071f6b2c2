"""Small random `transformers` models, and the same in their makers' layout."""

import io
import json
import re

import jax
import numpy as np
import safetensors.torch
import sentencepiece
import torch
import transformers

from vlm_jax import sharding
from vlm_jax.backbones import pretrained
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights

SPECIAL = [
  "<|im_start|>",
  "<|im_end|>",
  "<img>",
  "</img>",
  "<s>",
  "<IMG_CONTEXT>",
]
IMAGE, VOCABULARY = 261, 262
_SIZES = dict(
  hidden_size=32,
  intermediate_size=48,
  num_attention_heads=4,
  num_hidden_layers=2,
)


def _random(config):
  torch.manual_seed(0)
  model = transformers.AutoModelForImageTextToText.from_config(config).eval()
  with torch.no_grad():
    for parameter in model.parameters():
      parameter += 0.1 * torch.randn_like(parameter)
  return model


def _text(kind, tied=False):
  rope = dict(rope_type="default", rope_theta=1e6)
  return dict(
    _SIZES,
    model_type=kind,
    num_key_value_heads=2,
    vocab_size=VOCABULARY,
    rope_parameters=rope,
    tie_word_embeddings=tied,
  )


def internvl(kind="qwen2"):
  return _random(
    transformers.InternVLConfig(
      vision_config=dict(
        _SIZES, image_size=32, patch_size=8, attention_bias=True
      ),
      text_config=_text(kind),
      image_token_id=IMAGE,
      tie_word_embeddings=False,
    )
  )


def onevision():
  vision = dict(
    _SIZES, model_type="siglip_vision_model", image_size=44, patch_size=8
  )
  return _random(
    transformers.LlavaOnevisionConfig(
      vision_config=dict(vision, vision_use_head=False),
      text_config=_text("qwen2", tied=True),
      video_token_index=IMAGE,
      tie_word_embeddings=True,
    )
  )


def save(model, folder):
  model.save_pretrained(folder)
  tokenizer.of_bytes(SPECIAL).save(folder)
  return folder


_RENAMES = (
  (r"^model\.vision_tower", "vision_model"),
  (r"^model\.language_model", "language_model.model"),
  (r"^lm_head", "language_model.lm_head"),
  (r"^model\.multi_modal_projector\.layer_norm", "mlp1.0"),
  (r"^model\.multi_modal_projector\.linear_1", "mlp1.1"),
  (r"^model\.multi_modal_projector\.linear_2", "mlp1.3"),
  (r"encoder\.layer\.", "encoder.layers."),
  ("cls_token", "class_embedding"),
  ("position_embeddings", "position_embedding"),
  (r"patch_embeddings\.projection", "patch_embedding"),
  (r"attention\.projection_layer", "attn.proj"),
  ("lambda_", "ls"),
  ("layernorm_before", "norm1"),
  ("layernorm_after", "norm2"),
)
_INTERNLM = (
  ("embed_tokens", "tok_embeddings"),
  ("lm_head", "output"),
  (r"self_attn\.o_proj", "attention.wo"),
  (r"mlp\.gate_proj", "feed_forward.w1"),
  (r"mlp\.up_proj", "feed_forward.w3"),
  (r"mlp\.down_proj", "feed_forward.w2"),
  ("input_layernorm", "attention_norm"),
  ("post_attention_layernorm", "ffn_norm"),
)


def original_layout(model):
  """Returns an InternVL's config and tensors as InternVL2.5 stores them."""
  internlm = model.config.text_config.model_type == "llama"
  tensors = {}
  for name, value in model.state_dict().items():
    for old, new in _RENAMES + _INTERNLM * internlm:
      name = re.sub(old, new, name)
    tensors[name] = value.clone()
  for name in [name for name in tensors if "q_proj" in name]:
    if "vision" in name or internlm:
      parts = [tensors.pop(name.replace("q_proj", f"{x}_proj")) for x in "qkv"]
    if "vision" in name:
      tensors[name.replace("attention.q_proj", "attn.qkv")] = torch.cat(parts)
    elif internlm:  # For each key head: its queries, its key, its value.
      fused = torch.cat([part.reshape(2, -1, 32) for part in parts], dim=1)
      tensors[name.replace("self_attn.q_proj", "attention.wqkv")] = (
        fused.reshape(-1, 32)
      )
  config = dict(
    model_type="internvl_chat",
    auto_map={"AutoConfig": "absent.Config"},
    vision_config=dict(
      _SIZES, image_size=32, patch_size=8, hidden_act="gelu", qkv_bias=True
    ),
    llm_config=dict(
      _SIZES,
      model_type="internlm2" if internlm else "qwen2",
      num_key_value_heads=2,
      hidden_act="silu",
      rms_norm_eps=1e-6,
      rope_theta=1e6,
      rope_scaling=dict(type="dynamic", factor=2.0) if internlm else None,
      vocab_size=VOCABULARY,
    ),
    select_layer=-1,
    ps_version="v2",
  )
  return config, tensors


def save_original(folder, config, tensors, special=SPECIAL):
  folder.mkdir()
  (folder / "config.json").write_text(json.dumps(config))
  safetensors.torch.save_file(tensors, folder / "model.safetensors")
  tokenizer.of_bytes(special).save(folder)
  return folder


def save_sentencepiece(folder):
  """Writes a tokenizer of InternLM2's kind, and returns it."""
  proto = io.BytesIO()
  sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(["a person opens the door", "the cat sits"] * 9),
    model_writer=proto,
    model_type="bpe",
    vocab_size=290,
    byte_fallback=True,
    add_dummy_prefix=False,
    user_defined_symbols=["<|im_end|>"],
    minloglevel=2,
  )
  (folder / "tokenizer.model").write_bytes(proto.getvalue())
  added = {"3": {"content": "<|im_end|>"}, "290": {"content": "<img>"}}
  (folder / "tokenizer_config.json").write_text(
    json.dumps({"added_tokens_decoder": added})
  )
  return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def pixels(frames, vision):
  x = (frames / 255 - np.array(vision.mean)) / np.array(vision.std)
  return torch.tensor(x, dtype=torch.float32).permute(0, 3, 1, 2)


def load(source):
  """Returns our backbone, its plain model in float32, and the variables."""
  backbone = pretrained.fetch(str(source))
  model = video_llm.VideoLLM(backbone.config)
  mesh = sharding.make_mesh(devices=jax.devices()[:1])
  layout = weights.layout(mesh, shapes(backbone.config), "float32")
  params = weights.load(backbone.checkpoint, backbone.table, layout)
  assert params.keys() == layout.keys()
  return backbone, model, {"params": weights.unflatten(params)}


def shapes(config):
  side = config.vision.image_size
  tokens, frames = np.zeros(2, np.int32), np.zeros((1, side, side, 3), np.uint8)
  init = video_llm.VideoLLM(config).init
  return weights.flatten(
    jax.eval_shape(init, jax.random.key(0), tokens, frames, 0)["params"]
  )
