"""SigLIP's config and name table."""

from typing import Any

from vlm_jax.backbones import image_text
from vlm_jax.backbones import tables
from vlm_jax.backbones import weights

MARKS = ("", "</s>")  # The tokens around a text.


def architecture(config: dict[str, Any]) -> image_text.Config:
  text = config["text_config"]
  return image_text.Config(
    tables.siglip_vision_config(config["vision_config"]),
    tables.blocks_config(text),
    text["vocab_size"],
    text["max_position_embeddings"],
    config["vision_config"]["hidden_size"],
  )


def table(config: image_text.Config) -> list[weights.Entry]:
  head, width = "vision_model.head", config.vision.blocks.width
  fused = [f"image/pool/{name}" for name in ("query", "key", "value")]
  return [
    *tables.siglip_vision_table(config.vision, "vision_model", "image/tower"),
    weights.tensor(f"{head}.probe", "image/probe", 1, 1, width),
    *(
      weights.Entry(
        f"{head}.attention.in_proj_{part}", tuple(f"{o}/{part}" for o in fused)
      )
      for part in ("weight", "bias")
    ),
    *weights.linear(f"{head}.attention.out_proj", "image/pool/out"),
    *weights.norm(f"{head}.layernorm", "image/norm"),
    *tables.mlp_table(head, "image"),
    *tables.text_encoder_table(config.text.depth),
    *weights.linear("text_model.head", "text/projection"),
    weights.tensor("logit_scale", "log_scale"),
    weights.tensor("logit_bias", "bias"),
  ]
