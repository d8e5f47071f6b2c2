"""A knowledge index: entries, their vectors, and exact search."""

import collections
from collections.abc import Iterable, Sequence
import functools
import hashlib
import itertools
import json
import pathlib
import shutil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights
from vlm_jax.data import pipeline
from vlm_jax.data import text
from vlm_jax.tasks.kat import embedder as embedder_lib
from vlm_jax.tasks.kat import entries as entries_lib
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat import retrieval

FORMAT_VERSION = 1
_ABOUT, _ENTRIES = "index.json", "entries.jsonl"
_SHARD = 2**15
_QUERIES = 16  # In one search.


def check_output(folder: buckets.Path) -> None:
  """Refuses to replace anything but an index."""
  names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
  others = {n for n in names - {_ENTRIES} if not n.endswith(".safetensors")}
  if folder.is_file() or names and others != {_ABOUT}:
    raise errors.UserError(
      f"{folder} holds something other than an index. Choose another --output."
    )


def encode(
  folder: buckets.Path,
  entries: Sequence[entries_lib.Entry],
  embedder: embedder_lib.Embedder,
  *,
  together: bool = False,
  **about: Any,
) -> None:
  """Embeds entries, alone or with every process, and writes their index."""
  vectors = embedder.texts([*map(records.sentence, entries)], together=together)
  about |= dict(encoder=embedder.source, fingerprint=embedder.fingerprint)
  if processes.leads() or not together:
    write(folder, entries, vectors, **about)
  collections.deque(vectors, 0)  # The others only encode their shares.


def write(
  folder: buckets.Path,
  entries: Sequence[entries_lib.Entry],
  vectors: Iterable[np.ndarray],
  **about: Any,
) -> None:
  """Writes an index whole; `about` has its `encoder` and its `fingerprint`."""
  lines = "".join(json.dumps(entry._asdict()) + "\n" for entry in entries)
  digest = hashlib.sha256(lines.encode()).hexdigest()
  about |= dict(
    format_version=FORMAT_VERSION, entries=len(entries), digest=digest
  )
  rows = iter(vectors)
  with files.replacing_folder(folder) as partial:
    for number in range(-(-len(entries) // _SHARD)):
      shard = np.stack([*itertools.islice(rows, _SHARD)])
      weights.save({"vectors": shard}, partial / f"{number:05d}.safetensors")
    files.write(partial / _ENTRIES, lines)
    files.write_json(partial / _ABOUT, about)


@functools.partial(jax.jit, static_argnums=3)
def _top(vectors: jax.Array, count: int, queries: jax.Array, k: int) -> Any:
  """Searches [devices, N, D], with `count` real rows, on each device."""
  places = jnp.arange(vectors[..., 0].size).reshape(len(vectors), -1)
  scores, best = jax.vmap(retrieval.nearest, (0, None, None, 0))(
    vectors, queries, min(k, vectors.shape[1]), places < count
  )
  return scores, best + places[:, :1, None]


class Index:
  """An index on disk, whose vectors go to the devices at the first search."""

  def __init__(self, folder: pathlib.Path) -> None:
    if not (folder / _ABOUT).is_file():
      raise errors.UserError(f"{folder} is not an index; `index` makes one.")
    self.folder, self.about = folder, hub.read_config(folder, _ABOUT)
    if self.about.get("format_version") != FORMAT_VERSION:
      raise errors.UserError(
        f"{folder} is from a later release. Upgrade vlm_jax."
      )

  def check_encoder(self, name: str, fingerprint: str) -> None:
    if self.about["fingerprint"] != fingerprint:
      raise errors.UserError(
        f"{self.folder} was encoded by {self.about['encoder']}, whose weights "
        f"are not those of model.retrieval.encoder, {name}. Set that key, or "
        "run `index` again."
      )

  def copy(self, folder: pathlib.Path) -> None:
    shutil.copytree(self.folder, folder)

  def _damaged(self) -> errors.UserError:
    return errors.UserError(
      f"{self.folder} was changed after it was written. Edit the files that it "
      "was made from, and run `index` again."
    )

  @functools.cached_property
  def entries(self) -> list[entries_lib.Entry]:
    content = text.read(self.folder / _ENTRIES)
    if hashlib.sha256(content.encode()).hexdigest() != self.about["digest"]:
      raise self._damaged()
    return [entries_lib.Entry(**json.loads(x)) for x in content.splitlines()]

  @functools.cached_property
  def _shards(self) -> list[tuple[jax.Array, int]]:
    mesh, shards = sharding.local_mesh(), []
    for path in sorted(self.folder.glob("[0-9]*.safetensors")):
      try:
        rows = safetensors.numpy.load_file(path)["vectors"]
      except safetensors.SafetensorError as error:
        raise self._damaged() from error
      padded = np.pad(rows, ((0, -len(rows) % mesh.size), (0, 0)))
      parts = padded.reshape(mesh.size, -1, rows.shape[1])
      shards.append((sharding.put_batch(mesh, parts), len(rows)))
    if sum(count for _, count in shards) != self.about["entries"]:
      raise self._damaged()
    return shards

  def search(
    self, queries: np.ndarray, k: int
  ) -> tuple[np.ndarray, np.ndarray]:
    """Returns each query's k highest inner products, and their rows."""
    spare = pipeline.bucket(len(queries), _QUERIES) - len(queries)
    padded, start, found = np.pad(queries, ((0, spare), (0, 0))), 0, []
    for vectors, count in self._shards:
      scores, rows = _top(vectors, count, padded, k)
      found.append((scores, rows + start))
      start += count
    scores, rows = (
      np.hstack([*itertools.chain.from_iterable(part)])[: len(queries)]
      for part in zip(*jax.device_get(found), strict=True)
    )
    order = np.argsort(-scores, kind="stable")[:, : min(k, start)]
    each = np.arange(len(queries))[:, None]
    return scores[each, order], rows[each, order]

  def retrieve(
    self, crops: np.ndarray, per_crop: int, count: int
  ) -> list[tuple[entries_lib.Entry, float, int]]:
    """Returns the best entries for crops [n, D], with a score and its crop.

    An entry that several crops find keeps the highest of its own scores.
    """
    scores, rows = self.search(crops, per_crop)
    best: dict[int, tuple[entries_lib.Entry, float, int]] = {}
    for crop, place in np.ndindex(scores.shape):
      row, score = int(rows[crop, place]), float(scores[crop, place])
      if row not in best or score > best[row][1]:
        best[row] = self.entries[row], score, crop
    ranked = sorted(best.values(), key=lambda x: (x[1], x[0].id), reverse=True)
    return ranked[:count]
