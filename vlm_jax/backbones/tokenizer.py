"""A tokenizer that keeps users' text apart from special tokens."""

from collections.abc import Iterable
import pathlib
import re

import tokenizers

from vlm_jax import errors


class Tokenizer:
  """Encodes plain text, in which nothing is special, and names the tokens."""

  def __init__(self, backend: tokenizers.Tokenizer) -> None:
    self.backend = backend
    added = backend.get_added_tokens_decoder()
    self.special = {token.content: id_ for id_, token in added.items()}
    self._reserved = frozenset(added)
    self._plain = tokenizers.Tokenizer(backend.model)
    self._plain.normalizer = backend.normalizer
    self._plain.pre_tokenizer = backend.pre_tokenizer

  def encode(self, text: str) -> list[int]:
    ids = self._plain.encode(text).ids
    if self._reserved.isdisjoint(ids) or len(text) == 1:
      return ids
    # Some vocabularies can merge ordinary pieces into a special token.
    middle = len(text) // 2
    return self.encode(text[:middle]) + self.encode(text[middle:])

  def markup(self, template: str) -> list[str | int]:
    """Splits fixed text of our own into plain strings and special ids."""
    pieces: list[str | int] = []
    for index, piece in enumerate(re.split(r"(<[^<>]+>)", template)):
      if index % 2 and piece not in self.special:
        raise errors.UserError(f"The model's tokenizer lacks {piece}.")
      pieces += [self.special[piece]] if index % 2 else [piece] * bool(piece)
    return pieces

  def decode(self, ids: Iterable[int]) -> str:
    return self.backend.decode([i for i in ids if i not in self._reserved])

  def save(self, folder: pathlib.Path) -> None:
    self.backend.save(str(folder / "tokenizer.json"))


def reopen(folder: pathlib.Path) -> Tokenizer:
  """Reads what `Tokenizer.save` wrote."""
  path = folder / "tokenizer.json"
  try:
    return Tokenizer(tokenizers.Tokenizer.from_file(str(path)))
  except Exception as error:  # The library raises nothing narrower.
    raise errors.UserError(f"Cannot read {path}: {error}.") from error


def pretrained(folder: pathlib.Path) -> Tokenizer:
  """Reads the tokenizer of a model in the Hugging Face layout."""
  import transformers  # Takes seconds, and exported models do not need it.

  try:
    # An empty config: the model's own may name code, which is never run.
    loaded = transformers.AutoTokenizer.from_pretrained(
      folder, config=transformers.PreTrainedConfig(), trust_remote_code=False
    )
  except (OSError, ValueError) as error:
    raise errors.UserError(
      f"Cannot read the tokenizer in {folder}: {str(error).splitlines()[0]}"
    ) from error
  return Tokenizer(loaded.backend_tokenizer)


def of_bytes(special: Iterable[str]) -> Tokenizer:
  """Returns a tokenizer with one token per byte, which needs no download."""
  byte_level = tokenizers.pre_tokenizers.ByteLevel
  alphabet = sorted(byte_level.alphabet())
  vocabulary = {symbol: index for index, symbol in enumerate(alphabet)}
  backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
  backend.pre_tokenizer = byte_level(add_prefix_space=False)
  backend.decoder = tokenizers.decoders.ByteLevel()
  backend.add_special_tokens(list(special))
  return Tokenizer(backend)
