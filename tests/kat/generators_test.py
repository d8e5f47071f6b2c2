"""Local generators, in batches and through the cache."""

import pytest

from vlm_jax.tasks.kat import generators

pytestmark = pytest.mark.usefixtures("one_device")


def test_a_batch_keeps_its_order_and_nothing_is_written_twice(monkeypatch):
  generator = generators.Generator(
    "google/flan-t5-small", "float32", ("", ""), sees=False
  )
  write, batches = generator._write, []
  monkeypatch.setattr(
    generator, "_write", lambda group: batches.append(group) or write(group)
  )
  requests = [
    generators.Request((f"Answer with one word. Who lives in {name}?",))
    for name in ("Japan", "the south of France", "Spain")
  ]
  alone = [write([request])[0] for request in requests]
  assert len({reply for [reply] in alone}) == 3
  assert generator(requests[:1], "") == alone[:1]
  assert generator(requests * 2, "") == alone * 2
  assert generator(requests[::-1], "") == alone[::-1]
  assert [*map(set, batches)] == [{requests[0]}, {*requests[1:]}]


def test_copies_of_a_picture_are_seen_once(tmp_path):
  generator = generators.Generator("tiny", "float32", ("", ""), sees=True)
  asked = []
  generator._write = lambda group: asked.extend(group) or [["a"]] * len(group)
  requests = []
  for name in ("one.png", "two.png"):
    (tmp_path / name).write_bytes(b"the same")
    requests.append(generators.Request(("What?",), tmp_path / name))
  assert generator(requests, "") == [["a"], ["a"]]
  assert len(asked) == 1
