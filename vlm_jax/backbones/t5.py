"""T5 and Flan-T5: the model, its name table and its generation."""

from collections.abc import Callable
import dataclasses
import functools
import math
import pathlib
import re
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax import errors
from vlm_jax import sharding
from vlm_jax.backbones import described
from vlm_jax.backbones import generation
from vlm_jax.backbones import hub
from vlm_jax.backbones import tables
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import weights
from vlm_jax.data import text
from vlm_jax.layers import attention
from vlm_jax.layers import dropout
from vlm_jax.layers import matmul
from vlm_jax.layers import transformer

START, STOP = 0, 1  # The ids of <pad>, which also starts an answer, and </s>.

_ACTIVATIONS = {"relu": "relu", "gelu_new": "gelu_tanh"}
_TABLE = "block.0.layer.{}.relative_attention_bias.weight"
_CONTEXT_BIAS = "decoder." + _TABLE.format("1.EncDecAttention")


@dataclasses.dataclass(frozen=True)
class Config:
  encoder: transformer.Config
  decoder: transformer.Config
  vocab_size: int
  num_buckets: int
  max_distance: int
  tied_head: bool
  scaled_head: bool  # Whether its input is divided by the root of the width.
  # Before version 4, `transformers` gave cross-attention positions too.
  context_positions: bool = False


class Positions(nn.Module):
  """Maps keys' places less queries' [..., L, S] to a bias [..., H, L, S]."""

  config: Config
  both_ways: bool

  @nn.compact
  def __call__(self, offsets: jax.Array) -> jax.Array:
    config = self.config
    shape = (config.num_buckets, config.encoder.num_heads)
    table = self.param("table", nn.initializers.normal(0.5), shape)
    count = config.num_buckets // (1 + self.both_ways)
    # Near distances have a bucket each, and the others share them by their log.
    exact, distances = count // 2, np.arange(config.max_distance + 1)
    logs = np.log(np.maximum(distances, exact) / exact)
    shared = logs / math.log(config.max_distance / exact) * (count - exact)
    buckets = np.minimum(distances, exact + shared + 1e-6).astype(int)
    away = jnp.abs(offsets) if self.both_ways else jnp.maximum(-offsets, 0)
    index = jnp.minimum(buckets, count - 1)[jnp.minimum(away, distances[-1])]
    index += count * (offsets > 0) * self.both_ways
    return jnp.moveaxis(jnp.asarray(table)[index], -1, -3)


class T5(nn.Module):
  """Encodes rows of packed texts, and decodes from any states."""

  config: Config
  remat: bool = False
  dtype: matmul.DType = jnp.float32

  def setup(self) -> None:
    config = self.config
    shape = (config.vocab_size, config.encoder.width)
    init = nn.with_partitioning(nn.initializers.normal(1.0), ("vocab", "width"))
    self.embedding = self.param("embedding", init, shape)
    self.head: Any = (
      self.embedding if config.tied_head else self.param("head", init, shape)
    )
    stack = functools.partial(
      transformer.Transformer, remat=self.remat, dtype=self.dtype
    )
    self.encoder, self.decoder = stack(config.encoder), stack(config.decoder)
    self.encoder_norm = transformer.norm(config.encoder, "encoder_norm")
    self.decoder_norm = transformer.norm(config.decoder, "decoder_norm")
    self.encoder_positions = Positions(config, True)
    self.decoder_positions = Positions(config, False)
    self.context_positions = Positions(config, False)

  def _drop(self, x: jax.Array) -> jax.Array:
    return dropout.within(self, x, self.config.encoder.dropout)

  def embed(self, tokens: jax.Array) -> jax.Array:
    # Whole rows, or XLA gathers every device's tokens to look them up.
    table = sharding.constrain(jnp.asarray(self.embedding), "vocab")
    return self._drop(table[tokens].astype(jnp.float32))

  def encode(self, tokens: jax.Array, texts: jax.Array) -> jax.Array:
    """Maps ids [B, L] to [B, L, D]; tokens of one number in `texts` meet."""
    return self.encode_embedded(self.embed(tokens), texts)

  def encode_embedded(self, x: jax.Array, texts: jax.Array) -> jax.Array:
    places = jnp.arange(x.shape[1])
    x, _ = self.encoder(
      x,
      texts[:, :, None] == texts[:, None],
      bias=self.encoder_positions((places - places[:, None])[None]),
    )
    return self._drop(self.encoder_norm(x))

  def decode(
    self,
    x: jax.Array,
    mask: jax.Array,
    places: tuple[jax.Array, jax.Array],
    source: Source,
    caches: transformer.Caches | None = None,
  ) -> tuple[jax.Array, transformer.Caches | None]:
    """Maps embeddings [B, L, D], given their places [B, L] and keys' [S]."""
    own, bias = places[0][:, :, None], None
    if self.config.context_positions:
      bias = self.context_positions(source[2][:, None] - own)
    x, caches = self.decoder(
      x,
      mask,
      caches=caches,
      bias=self.decoder_positions(places[1] - own),
      context=attention.Context(*source[:2], bias),
    )
    return self._drop(self.decoder_norm(x)), caches

  def logits(self, hidden: jax.Array) -> jax.Array:
    scale = hidden.shape[-1] ** -0.5 if self.config.scaled_head else 1
    return matmul.project(hidden * scale, self.head, self.dtype)

  def force(self, source: Source, targets: jax.Array) -> jax.Array:
    """Returns the logits [B, A, V] of each target, given those before it."""
    places = jnp.arange(targets.shape[1])
    before = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=START)
    mask = (places <= places[:, None])[None]
    hidden, _ = self.decode(
      self.embed(before), mask, (places[None], places), source
    )
    return self.logits(hidden)

  def __call__(self, tokens: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns `force`'s logits for one unpadded text in each row."""
    ones = jnp.ones(tokens.shape, bool)
    source = self.encode(tokens, ones), ones, jnp.cumsum(ones, 1) - 1
    return self.force(source, targets)


# States [B, S, D], which of them are real [B, S], and their places [B, S].
Source = tuple[jax.Array, jax.Array, jax.Array]


def generate(
  model: T5, variables: Any, source: Source, *, beams: int, max_steps: int
) -> tuple[jax.Array, jax.Array]:
  """Returns the likeliest text's ids [B, max_steps] and its length [B]."""
  apply: Callable = functools.partial(model.apply, variables)
  embed = functools.partial(apply, method="embed")
  batch, slots = len(source[0]), beams * (1 + max_steps)
  slot_places = jnp.arange(slots) // beams

  def advance(x: Any, mask: Any, places: Any, caches: Any) -> Any:
    keys = slot_places[: mask.shape[-1]]
    return apply(x, mask, (places, keys), source, caches, method="decode")

  def choose(hidden: jax.Array, last: Any) -> generation.Choice:
    return generation.beams(apply(hidden, method="logits"), last, embed, STOP)

  streams = jnp.tile(jnp.arange(1, beams + 1), (batch, 1))
  hidden, caches = advance(
    embed(jnp.full_like(streams, START)),
    generation.stream_mask(streams),
    jnp.zeros_like(streams),
    transformer.empty_caches(model.config.decoder, batch, slots, model.dtype),
  )
  out = generation.generate(
    choose,
    advance,
    hidden,
    caches,
    streams,
    stop_token=STOP,
    max_steps=max_steps,
  )
  return out.tokens[:, 0], out.lengths[:, 0]


def _stack_table(config: transformer.Config, side: str) -> list[weights.Entry]:
  table = weights.norm(f"{side}.final_layer_norm", f"{side}_norm", bias=False)
  theirs = f"{side}.{_TABLE.format('0.SelfAttention')}"
  table.append(weights.tensor(theirs, f"{side}_positions/table"))
  heads = dict(q="query", k="key", v="value", o="out")
  mlp = dict(wi_0="gate", wi_1="up") if config.gated_mlp else dict(wi="up")
  layers = [("SelfAttention", "attention", heads)]
  layers += [("EncDecAttention", "context", heads)] * (side == "decoder")
  layers += [("DenseReluDense", "mlp", mlp | dict(wo="down"))]
  for i in range(config.depth):
    for j, (old, new, names) in enumerate(layers):
      theirs, ours = f"{side}.block.{i}.layer.{j}", f"{side}/layers_{i}/{new}"
      table += weights.norm(f"{theirs}.layer_norm", f"{ours}_norm", bias=False)
      for short, name in names.items():
        table += weights.linear(
          f"{theirs}.{old}.{short}", f"{ours}/{name}", bias=False
        )
  return table


class Backbone(described.Backbone):
  """A T5 model."""

  @functools.cached_property
  def config(self) -> Config:
    own = self.source_config
    tables.require(own, dense_act_fn=tuple(_ACTIVATIONS), eos_token_id=STOP)
    encoder = transformer.Config(
      width=own["d_model"],
      depth=own["num_layers"],
      num_heads=own["num_heads"],
      num_kv_heads=own["num_heads"],
      head_dim=own["d_kv"],
      mlp_width=own["d_ff"],
      norm="rms",
      norm_eps=own["layer_norm_epsilon"],
      activation=_ACTIVATIONS[own["dense_act_fn"]],
      gated_mlp=own["is_gated_act"],
      qkv_bias=False,
      bias=False,
      scaled_attention=False,
    )
    return Config(
      encoder,
      dataclasses.replace(encoder, depth=own["num_decoder_layers"]),
      own["vocab_size"],
      own["relative_attention_num_buckets"],
      own["relative_attention_max_distance"],
      own["tie_word_embeddings"],
      own["scale_decoder_outputs"],
    )

  def load(self, config: Config, layout: Any) -> dict[str, jax.Array]:
    """Reads the weights. Old files' cross-attention positions may go unused."""
    assert self.checkpoint is not None
    table = [weights.tensor("shared.weight", "embedding")]
    table += [weights.tensor("lm_head.weight", "head")] * (not config.tied_head)
    table += _stack_table(config.encoder, "encoder")
    table += _stack_table(config.decoder, "decoder")
    tensors = dict(self.checkpoint)
    if config.context_positions:
      table.append(weights.tensor(_CONTEXT_BIAS, "context_positions/table"))
    else:
      tensors.pop(_CONTEXT_BIAS, None)
    return weights.load(tensors, table, layout)


def _tiny() -> Backbone:
  spelling = tokenizer.of_bytes(["<pad>", "</s>"], special_first=True)
  config = dict(
    model_type="t5",
    d_model=64,
    d_ff=128,
    d_kv=16,
    num_heads=4,
    num_layers=1,
    num_decoder_layers=1,
    layer_norm_epsilon=1e-6,
    dense_act_fn="relu",
    is_gated_act=False,
    vocab_size=spelling.size,
    relative_attention_num_buckets=32,
    relative_attention_max_distance=128,
    tie_word_embeddings=True,
    scale_decoder_outputs=True,
  )
  return Backbone(config, spelling)


def _tokenizer_folder(folder: pathlib.Path) -> pathlib.Path:
  """Fine-tuned models often come without one; all sizes share it."""
  if any(
    (folder / name).exists() for name in ("tokenizer.json", "spiece.model")
  ):
    return folder
  return hub.locate("google-t5/t5-small", with_weights=False)


def fetch(source: str, *, with_weights: bool = True) -> Backbone:
  """Opens a hub id, a folder, or "tiny" for small random weights."""
  if source == "tiny":
    return _tiny()
  folder = hub.locate(source, with_weights=with_weights)
  written = hub.read_config(folder)
  if (kind := written.get("model_type")) != "t5":
    raise errors.UserError(f"{source} has model_type {kind!r}; this needs t5.")
  with text.at(folder / "config.json"):
    config = hub.with_defaults(written)
  stored = weights.open_folder(folder) if with_weights else {}
  # Fusion-in-Decoder checkpoints wrap the encoder and each of its blocks.
  tensors = {
    re.sub(r"^(encoder\.)\1|(?<=\d\.)module\.", r"\1", name): read
    for name, read in stored.items()
    if not name.endswith("embed_tokens.weight")  # Copies of shared.weight.
  }
  config["tie_word_embeddings"] = (
    "lm_head.weight" not in tensors
    if with_weights
    else written.get("tie_word_embeddings", True)
  )
  return Backbone(
    config, tokenizer.pretrained(_tokenizer_folder(folder)), tensors
  )


def create(model: T5, key: jax.Array) -> dict[str, Any]:
  """Returns random parameters by path, with their logical axes."""
  ids = jnp.zeros((1, 1), jnp.int32)
  return weights.flatten(model.init(key, ids, ids)["params"])


def shapes(model: T5) -> dict[str, Any]:
  return jax.eval_shape(lambda: create(model, jax.random.key(0)))
