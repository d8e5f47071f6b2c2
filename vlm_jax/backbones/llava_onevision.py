"""LLaVA-OneVision: SigLIP, a two-layer connector and Qwen2."""

from typing import Any

from vlm_jax.backbones import tables
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights

_TOWER = "vision_tower.vision_model"


def canonical(checkpoint: weights.Checkpoint) -> weights.Checkpoint:
  tensors = tables.llava_names(checkpoint)
  if any(name.startswith(_TOWER) for name in tensors):
    return tensors
  return {k.replace("vision_tower", _TOWER): v for k, v in tensors.items()}


def architecture(config: dict[str, Any]) -> video_llm.Config:
  tables.require(config["vision_config"], vision_use_head=False)
  tables.require(
    config,
    vision_feature_layer=-1,
    vision_feature_select_strategy="full",
    projector_hidden_act="gelu",
  )
  return video_llm.Config(
    vision=tables.siglip_vision_config(
      config["vision_config"], skip_final_norm=True
    ),
    connector=video_llm.Connector(
      depth=2,
      bias=config["multimodal_projector_bias"],
      halve=True,
      end_token=True,
    ),
    decoder=tables.decoder_config(
      config["text_config"], config["tie_word_embeddings"]
    ),
    chat=tables.chatml("You are a helpful assistant."),
  )


def table(config: video_llm.Config) -> list[weights.Entry]:
  return [
    *tables.siglip_vision_table(config.vision, _TOWER, "vision/tower"),
    weights.tensor("image_newline", "video_end"),
    *tables.llava_table(config),
  ]
