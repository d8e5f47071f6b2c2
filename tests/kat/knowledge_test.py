"""Knowledge files, crops and retrieval."""

import bz2
import csv
import gzip
import io
import json
import pickle

import hypothesis
from hypothesis import strategies as st
import jax
import numpy as np
import pytest

from tests import support
from vlm_jax import errors
from vlm_jax.tasks import kat
from vlm_jax.tasks.kat import crops
from vlm_jax.tasks.kat import entries
from vlm_jax.tasks.kat import index
from vlm_jax.tasks.kat import records


def _entity(name, label="x", **relations):
  def claim(parent):
    value = {"datavalue": {"value": {"id": parent}}} if parent else {}
    return {"mainsnak": {"snaktype": "value" if parent else "novalue", **value}}

  words = {"en": {"value": f"{label} {name}"}} if label else []
  claims = {key: [*map(claim, parents)] for key, parents in relations.items()}
  return dict(
    type="item", id=name, labels=words, descriptions=words, claims=claims
  )


@pytest.mark.parametrize(
  "suffix, pack", [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress)]
)
def test_a_dump_gives_the_closure_of_its_categories(suffix, pack, tmp_path):
  dump = [
    _entity("Q3", P279=["Q2", None]),  # It comes before its parent.
    _entity("Q2", "", P279=["Q729", "Q3"]),  # Unlabelled, and in a cycle.
    _entity("Q729"),
    _entity("Q4", P31=["Q3"]),
    _entity("Q5", P279=["Q4"]),
    _entity("Q6", P279=["Q99"]),
    _entity("Q3", P279=["Q349"]),
  ]
  path = tmp_path / f"dump.json{suffix}"
  content = pack(("[\n" + ",\n".join(map(json.dumps, dump)) + "\n]\n").encode())
  path.write_bytes(content)
  assert [e.id for e in entries.read([path])] == ["Q3", "Q729"]
  assert [e.id for e in entries.read([path], instances=True)] == [
    "Q3",
    "Q729",
    "Q4",
  ]
  path.write_bytes(content[:-20])
  with pytest.raises(errors.UserError, match="dump.json"):
    entries.read([path])


_WORDS = (
  st.text('aé字 ,;"', min_size=1).map(str.split).filter(bool).map(" ".join)
)


@hypothesis.given(
  st.lists(st.tuples(_WORDS, _WORDS), min_size=1, max_size=4, unique=True),
  st.sampled_from(",;\t"),
  st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_every_kind_of_file_gives_the_same_entries(
  tmp_path_factory, rows, separator, encoding
):
  folder, table = tmp_path_factory.mktemp("entries"), io.StringIO()
  csv.writer(table, delimiter=separator).writerows(
    [("Name", "Description"), (), *rows]
  )
  items = [dict(label=a, description=b) for a, b in rows]
  files = {
    "a.CSV": table.getvalue().encode(encoding),
    "a.jsonl": "\r\n\r\n".join(map(json.dumps, items)).encode(encoding),
    "a.json": json.dumps(dict(enumerate(items))).encode(encoding),
    "a.pkl": pickle.dumps(dict(enumerate(rows))),
  }
  for name, content in files.items():
    (folder / name).write_bytes(content)
    assert [entry[1:] for entry in entries.read([folder / name])] == rows


def test_the_real_files():
  root = support.real_data("knowledge")
  found = entries.read(
    [root / "codex", root / "wikidata", root / "wordnet/noun.food.yaml"]
  )
  assert 6100 < len(found) <= 3443 + 2670
  assert any(
    records.sentence(e).startswith("comfort food is a food that is")
    for e in found
  )
  assert (
    entries.read([root / "wikidata"], roots=["Q13"])[0].label
    == "triskaidekaphobia"
  )


@pytest.mark.parametrize(
  "width, count", [(384, 9), (512, 9), (576, 12), (682, 15)]
)
def test_the_releases_crops(width, count):
  picture = np.full((384, width, 3), 200, np.uint8)
  parts, boxes = (
    crops.Windows().cut(picture, 64),
    crops.Windows().boxes((384, width)),
  )
  assert len(parts) == len(boxes) == count
  for part, (left, top, right, bottom) in zip(parts, boxes, strict=True):
    inside = (right - left) * width * (bottom - top) * 384 / 256**2
    assert part.mean() / 200 == pytest.approx(inside, abs=0.01)


@pytest.mark.parametrize("count", [3, 150])
def test_retrieval_equals_brute_force(count, tmp_path, monkeypatch):
  monkeypatch.setattr(index, "_SHARD", 64)
  rng = np.random.default_rng(0)
  vectors, queries = (np.float32(rng.normal(size=(n, 8))) for n in (count, 5))
  known = [entries.Entry(str(i), "a", "b") for i in range(count)]
  index.write(tmp_path / "i", known, vectors, encoder="one", fingerprint="1")
  opened, scores = index.Index(tmp_path / "i"), queries @ vectors.T
  np.testing.assert_array_equal(
    opened.search(queries, 20)[1], np.argsort(-scores)[:, :20]
  )
  found = opened.retrieve(queries, 20, 10)
  best = np.argsort(-scores.max(0))[:10]
  assert [(int(e.id), crop) for e, _, crop in found] == [
    (i, scores[:, i].argmax()) for i in best
  ]
  np.testing.assert_allclose(
    [s for _, s, _ in found], scores.max(0)[best], 1e-5
  )
  with pytest.raises(errors.UserError, match="encoded by one"):
    opened.check_encoder("two", "2")
  (tmp_path / "i/entries.jsonl").write_text("")
  with pytest.raises(errors.UserError, match="was changed"):
    index.Index(tmp_path / "i").retrieve(queries, 1, 1)


def test_nearest_works_inside_a_users_model():
  vectors = np.float32([[1, 0], [0, 2], [3, 3]])
  queries, valid = np.eye(2, dtype="f")[:, None], np.array([True, True, False])

  def best(query):
    return kat.nearest(vectors, query, 1, valid)[0].sum()

  scores, slopes = jax.jit(jax.vmap(jax.value_and_grad(best)))(queries)
  assert scores.tolist() == [1, 2]
  np.testing.assert_array_equal(slopes[:, 0], vectors[:2])
