"""CLIP's config and name table."""

from typing import Any

from vlm_jax.backbones import image_text
from vlm_jax.backbones import tables
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import vit
from vlm_jax.backbones import weights

MARKS = ("<|startoftext|>", "<|endoftext|>")  # The tokens around a text.


def architecture(config: dict[str, Any]) -> image_text.Config:
  text, vision = config["text_config"], config["vision_config"]
  return image_text.Config(
    vit.Config(
      tables.blocks_config(vision),
      vision["patch_size"],
      vision["image_size"],
      mean=(0.48145466, 0.4578275, 0.40821073),
      std=(0.26862954, 0.26130258, 0.27577711),
      class_token=True,
      patch_bias=False,
      first_norm=True,
    ),
    tables.blocks_config(text),
    text["vocab_size"],
    text["max_position_embeddings"],
    config["projection_dim"],
    causal_text=True,
    biases=False,
  )


def table(config: image_text.Config) -> list[weights.Entry]:
  embeddings, tower = "vision_model.embeddings", "image/tower"
  return [
    *tables.siglip_vision_table(config.vision, "vision_model", tower),
    weights.tensor(f"{embeddings}.class_embedding", f"{tower}/class_token"),
    *weights.norm("vision_model.pre_layrnorm", f"{tower}/first_norm"),
    *weights.linear("visual_projection", "image/projection", bias=False),
    *tables.text_encoder_table(config.text.depth),
    *weights.linear("text_projection", "text/projection", bias=False),
    weights.Entry("logit_scale", ("log_scale",), ()),
  ]


def tiny() -> tuple[dict[str, Any], tokenizer.Tokenizer]:
  """Returns the config and tokenizer of a small model that needs no files."""
  spelling = tokenizer.of_bytes(MARKS, "a photo of the in is there".split())
  blocks = dict(
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    hidden_act="quick_gelu",
    layer_norm_eps=1e-5,
  )
  text = dict(vocab_size=spelling.size, max_position_embeddings=128)
  config = dict(
    model_type="clip",
    projection_dim=32,
    vision_config=blocks | dict(image_size=32, patch_size=4),
    text_config=blocks | text,
  )
  return config, spelling
