"""InternVL, as `transformers` lays it out: InternViT and Qwen2 or Llama."""

import dataclasses
from typing import Any

from vlm_jax.backbones import tables
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import vit
from vlm_jax.backbones import weights

# The models were tuned with this system turn, word for word.
SYSTEM = (
  "你是书生·万象，英文名是InternVL，"  # noqa: RUF001
  "是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"
)

canonical = tables.llava_names


def architecture(config: dict[str, Any]) -> video_llm.Config:
  vision = config["vision_config"]
  tables.require(
    config,
    vision_feature_layer=-1,
    vision_feature_select_strategy="default",
    projector_hidden_act="gelu",
  )
  tables.require(
    vision,
    norm_type="layer_norm",
    use_qk_norm=False,
    use_mask_token=False,
    use_absolute_position_embeddings=True,
  )
  chat = tables.chatml(config.get("system_message") or SYSTEM)
  return video_llm.Config(
    vision=vit.Config(
      tables.blocks_config(
        vision, qkv_bias=vision["attention_bias"], branch_scales=True
      ),
      vision["patch_size"][0],
      vision["image_size"][0],
      mean=(0.485, 0.456, 0.406),
      std=(0.229, 0.224, 0.225),
      class_token=True,
      final_norm=not vision["use_mean_pooling"],
    ),
    connector=video_llm.Connector(
      merge=round(1 / config["downsample_ratio"]), norm=True, depth=2
    ),
    decoder=tables.decoder_config(
      config["text_config"], config["tie_word_embeddings"]
    ),
    chat=dataclasses.replace(
      chat,
      opening=config.get("first_token", "") + chat.opening,
      image_open="<img>",
      image_close="</img>",
    ),
  )


def embeddings_table(
  config: vit.Config, patches: str, token: str, positions: str
) -> list[weights.Entry]:
  width, count = (
    config.blocks.width,
    (config.image_size // config.patch_size) ** 2,
  )
  return [
    *tables.patches_table(config, patches, "vision/tower"),
    weights.tensor(token, "vision/tower/class_token", 1, 1, width),
    weights.tensor(positions, "vision/tower/positions", 1, count + 1, width),
  ]


def table(config: video_llm.Config) -> list[weights.Entry]:
  vision, start = config.vision, "vision_tower.embeddings"
  rows = embeddings_table(
    vision,
    f"{start}.patch_embeddings.projection",
    f"{start}.cls_token",
    f"{start}.position_embeddings",
  )
  for i in range(vision.blocks.depth):
    old, new = (
      f"vision_tower.encoder.layer.{i}",
      f"vision/tower/blocks/layers_{i}",
    )
    for name in ("query", "key", "value"):
      rows += weights.linear(
        f"{old}.attention.{name[0]}_proj",
        f"{new}/attention/{name}",
        bias=vision.blocks.qkv_bias,
      )
    rows += weights.linear(
      f"{old}.attention.projection_layer", f"{new}/attention/out"
    )
    rows += tables.mlp_table(old, new)
    for number, when, part in ((1, "before", "attention"), (2, "after", "mlp")):
      rows += weights.norm(f"{old}.layernorm_{when}", f"{new}/{part}_norm")
      rows.append(
        weights.tensor(f"{old}.lambda_{number}", f"{new}/{part}_scale")
      )
  if vision.final_norm:
    rows += weights.norm("vision_tower.layernorm", "vision/tower/norm")
  rows += weights.norm(
    "multi_modal_projector.layer_norm", "vision/connector_norm"
  )
  return rows + tables.llava_table(config)
