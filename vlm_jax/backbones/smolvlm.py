"""SmolVLM2, in every size."""

import dataclasses
import re
from typing import Any

from vlm_jax.backbones import tables
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights

CHAT = video_llm.ChatFormat(
  opening="<|im_start|>",
  user="User: ",
  assistant="Assistant:",
  answer_lead=" ",
  stop="<end_of_utterance>",
  image_open="<fake_token_around_image><global-img>",
  image_close="<fake_token_around_image>",
)

_TINY_WORDS = (
  "User Assistant When List the events a an red blue green yellow purple white "
  "pink orange circle square triangle star diamond cross heart arrow"
)


def canonical(checkpoint: weights.Checkpoint) -> weights.Checkpoint:
  return checkpoint


def architecture(config: dict[str, Any]) -> video_llm.Config:
  return video_llm.Config(
    vision=tables.siglip_vision_config(
      config["vision_config"], position_resize="nearest"
    ),
    connector=video_llm.Connector(merge=config["scale_factor"], bias=False),
    decoder=tables.decoder_config(
      config["text_config"], config["tie_word_embeddings"]
    ),
    chat=CHAT,
  )


def table(config: video_llm.Config) -> list[weights.Entry]:
  return [
    *tables.siglip_vision_table(
      config.vision, "model.vision_model", "vision/tower"
    ),
    *weights.linear(
      "model.connector.modality_projection.proj",
      "vision/connector_0",
      bias=False,
    ),
    *tables.decoder_table(config.decoder, "model.text_model", "lm_head"),
  ]


def tiny() -> tuple[dict[str, Any], tokenizer.Tokenizer]:
  """Returns the config and tokenizer of a model small enough for any test."""
  special = re.findall("<[^<>]+>", "".join(dataclasses.astuple(CHAT)))
  words = tokenizer.of_bytes(special, _TINY_WORDS.split())
  shared = dict(hidden_size=64, intermediate_size=128, num_attention_heads=4)
  vision = dict(
    shared,
    num_hidden_layers=1,
    hidden_act="gelu_pytorch_tanh",
    layer_norm_eps=1e-6,
    image_size=64,
    patch_size=8,
  )
  text = dict(
    shared,
    model_type="llama",
    num_hidden_layers=2,
    num_key_value_heads=2,
    hidden_act="silu",
    rms_norm_eps=1e-5,
    rope_parameters=dict(rope_type="default", rope_theta=1e4),
    vocab_size=words.size,
  )
  config = dict(
    model_type="smolvlm",
    vision_config=vision,
    text_config=text,
    scale_factor=2,
    tie_word_embeddings=False,
  )
  return config, words
