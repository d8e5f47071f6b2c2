"""KAT's settings, at the values that suit a small dataset."""

from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax.backbones import endpoint
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import wikidata

MAX_GUESSES = 16  # Implicit passages of a question.


def get_config() -> ml_collections.ConfigDict:
  """Returns every setting; docs/settings.md explains them."""
  config = defaults.get_config()
  config.task = "kat"
  config.epochs = 2.0
  config.min_steps = 60
  config.batch_size = 8
  config.optimizer.learning_rate = 5e-4
  config.model = dict(
    backbone="google/flan-t5-small",
    dropout=0.0,
    train_embeddings=False,
    sources="auto",
    entries=5,
    reasoning="tokens",
    markers="numbered",
    passage_tokens=96,
    official_passages=False,
    official_context_positions=False,
    retrieval=dict(
      encoder="google/siglip-base-patch16-224",
      short_side=384,
      window=256,
      stride=256,
      whole=True,
      per_crop=20,
    ),
    implicit=dict(
      vlm="HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
      vlm_answers=True,
      lm="google/flan-t5-base",
      shots=4,
      prompts=1,
    ),
  )
  # No part of this section is stored in a model, which could else send a
  # user's pictures to an address that they never named.
  config.knowledge = dict(
    index="",
    endpoint="",
    endpoint_model="",
    roots=wikidata.ROOTS,
    instances=False,
  )
  config.data = dict(name="rendered_signs", root="", split="val", holdout=0.15)
  config.predict = dict(beams=1, max_new_tokens=12, ensemble=())
  return config


RELEASE = {
  "model.dropout": 0.1,
  "model.train_embeddings": True,
  "model.entries": 40,
  "model.markers": "release",
  "model.passage_tokens": 64,
  "model.official_passages": True,
  "model.official_context_positions": True,
  "model.retrieval.encoder": "openai/clip-vit-base-patch16",
  "model.retrieval.stride": 128,
  "model.retrieval.whole": False,
  "model.implicit.shots": 16,
  "predict.max_new_tokens": 9,
}


def of_release(model: str, config: dict[str, Any]) -> dict[str, Any] | None:
  """Returns the settings of the authors' checkpoint, or None for another."""
  if config.get("architectures") != ["FiDT5"]:
    return None
  paper = get_config()
  configuration.override(paper, {**RELEASE, "model.backbone": model})
  return {"model": paper.model.to_dict(), "predict": paper.predict.to_dict()}


def check(config: ml_collections.ConfigDict) -> None:
  choice, within = configuration.check_choice, configuration.check_range
  choice(
    config, "model.sources", "auto", "both", "explicit", "implicit", "none"
  )
  choice(config, "model.reasoning", "tokens", "pooled", "none")
  choice(config, "model.markers", *passages.MARKERS)
  choice(config, "data.split", "val", "test", "holdout")
  within(config, "model.dropout data.holdout", 0, 0.9)
  within(config, "model.entries model.retrieval.per_crop", 1, 1000)
  within(config, "model.passage_tokens", 16, 2048)
  within(config, "model.retrieval.short_side", 16, 2048)
  retrieval, implicit = config.model.retrieval, config.model.implicit
  within(config, "model.retrieval.window", 16, retrieval.short_side)
  within(config, "model.retrieval.stride", retrieval.short_side // 16)
  within(config, "model.implicit.shots", 0, 64)
  within(config, "model.implicit.prompts", 1, MAX_GUESSES - 1)
  within(config, "predict.beams predict.max_new_tokens", 1, 64)
  if not implicit.vlm or not (implicit.lm or implicit.vlm_answers):
    raise errors.UserError(
      "Implicit knowledge needs model.implicit.vlm, and answers from it or an "
      "lm. "
      "To do without it, set model.sources=explicit."
    )
  address, used = config.knowledge.endpoint, (implicit.vlm, implicit.lm)
  if address:
    endpoint.Endpoint(address, "")  # Refuses one that holds a key.
    if "endpoint" not in used:
      raise errors.UserError(
        "knowledge.endpoint is set but unused. Set model.implicit.lm, or "
        "model.implicit.vlm to send pictures too, to `endpoint`."
      )
