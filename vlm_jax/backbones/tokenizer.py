"""Tokenizers that keep users' text apart from special tokens."""

import abc
from collections.abc import Iterable, Mapping, Sequence
import itertools
import pathlib
import re

import sentencepiece
import tokenizers

from vlm_jax import errors
from vlm_jax import files
from vlm_jax.backbones import hub
from vlm_jax.data import text as text_lib


class Tokenizer(abc.ABC):
  """Encodes plain text, in which nothing is special, and names the tokens."""

  def __init__(self, special: Mapping[str, int], size: int) -> None:
    self.special, self.size = dict(special), size
    self._reserved = frozenset(special.values())

  @abc.abstractmethod
  def _encode(self, text: str) -> list[int]: ...

  @abc.abstractmethod
  def _decode(self, ids: list[int]) -> str: ...

  @abc.abstractmethod
  def save(self, folder: pathlib.Path) -> None:
    """Writes what `reopen` reads."""

  def encode(self, text: str) -> list[int]:
    ids = self._encode(text)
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

  def join(self, pieces: Iterable[str | int]) -> list[int]:
    """Encodes plain strings and ids; neighbouring strings are one text."""
    ids: list[int] = []
    for is_text, run in itertools.groupby(pieces, lambda p: isinstance(p, str)):
      own = list(run)
      ids += self.encode("".join(map(str, own))) if is_text else map(int, own)
    return ids

  def decode(self, ids: Iterable[int]) -> str:
    return self._decode(
      [i for i in ids if i not in self._reserved and i < self.size]
    )


class _Fast(Tokenizer):
  """A tokenizer of the `tokenizers` library."""

  def __init__(self, backend: tokenizers.Tokenizer) -> None:
    added = backend.get_added_tokens_decoder()
    special = {token.content: id_ for id_, token in added.items()}
    super().__init__(special, backend.get_vocab_size())
    self._backend = backend
    self._plain = tokenizers.Tokenizer(backend.model)
    self._plain.normalizer = backend.normalizer
    self._plain.pre_tokenizer = backend.pre_tokenizer

  def _encode(self, text: str) -> list[int]:
    return self._plain.encode(text).ids

  def _decode(self, ids: list[int]) -> str:
    return self._backend.decode(ids)

  def save(self, folder: pathlib.Path) -> None:
    self._backend.save(str(folder / "tokenizer.json"))


class _SentencePiece(Tokenizer):
  """InternLM2's tokenizer, for which `transformers` has no class."""

  def __init__(self, folder: pathlib.Path) -> None:
    self._backend = sentencepiece.SentencePieceProcessor(
      str(folder / "tokenizer.model")
    )
    config = hub.read_config(folder, "tokenizer_config.json")
    self._added = config["added_tokens_decoder"]
    special = {token["content"]: int(id_) for id_, token in self._added.items()}
    super().__init__(special, len(self._backend))

  def _encode(self, text: str) -> list[int]:
    return self._backend.encode(text)

  def _decode(self, ids: list[int]) -> str:
    return self._backend.decode(ids)

  def save(self, folder: pathlib.Path) -> None:
    files.write(
      folder / "tokenizer.model", self._backend.serialized_model_proto()
    )
    files.write_json(
      folder / "tokenizer_config.json", {"added_tokens_decoder": self._added}
    )


def reopen(folder: pathlib.Path) -> Tokenizer:
  """Reads `tokenizer.json`, or else a SentencePiece model."""
  path = folder / "tokenizer.json"
  try:
    if not path.exists() and (folder / "tokenizer.model").exists():
      return _SentencePiece(folder)
    return _Fast(tokenizers.Tokenizer.from_file(str(path)))
  except Exception as error:  # The libraries raise nothing narrower.
    raise errors.UserError(
      f"Cannot read the tokenizer in {folder}: {error}."
    ) from error


def pretrained(folder: pathlib.Path) -> Tokenizer:
  """Reads the tokenizer of a model in the Hugging Face layout."""
  if any((folder / f"tokenizer.{end}").exists() for end in ("json", "model")):
    return reopen(folder)
  import transformers  # Takes seconds, and the cases above do not need it.

  with text_lib.at(f"The tokenizer in {folder}"):
    # An empty config: the model's own may name code, which is never run.
    loaded = transformers.AutoTokenizer.from_pretrained(
      folder, config=transformers.PreTrainedConfig(), trust_remote_code=False
    )
  return _Fast(loaded.backend_tokenizer)


def of_bytes(
  special: Sequence[str],
  words: Iterable[str] = (),
  *,
  special_first: bool = False,
) -> Tokenizer:
  """Returns a tokenizer of single bytes and some words; it needs no files."""
  byte_level = tokenizers.pre_tokenizers.ByteLevel
  symbols = [*special] * special_first + sorted(byte_level.alphabet())
  # "Ġ" is how a space before a word is spelt.
  symbols += [space + word for word in words for space in ("", "Ġ")]
  vocabulary = {symbol: i for i, symbol in enumerate(dict.fromkeys(symbols))}
  backend = tokenizers.Tokenizer(
    tokenizers.models.BPE(vocabulary, [], ignore_merges=True)
  )
  backend.pre_tokenizer = byte_level(add_prefix_space=False)
  backend.decoder = tokenizers.decoders.ByteLevel()
  backend.add_special_tokens(list(special))
  return _Fast(backend)
