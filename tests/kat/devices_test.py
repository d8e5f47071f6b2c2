"""Local generators share their requests among devices."""

import jax
import numpy as np
import pytest

from vlm_jax import sharding
from vlm_jax.data import image
from vlm_jax.tasks.kat import generators


@pytest.mark.slow
@pytest.mark.parametrize("source", ["tiny", "google/flan-t5-small"])
def test_four_devices_reply_as_one(source, four_devices, tmp_path, monkeypatch):
  requests, sees = [], source == "tiny"  # A tiny T5 says nothing.
  for index, land in enumerate(("Japan", "Peru", "Spain", "Iran", "Wales")):
    path = tmp_path / f"{index}.png"
    path.write_bytes(image.png(np.full((8, 8, 3), 60 * index, np.uint8)))
    prompts = (f"Answer with one word. Who lives in {land}?",)
    requests.append(generators.Request(prompts, path if sees else None))
  to_host, shares = sharding.to_host, []

  def watched(tree):
    shares.append(len(jax.tree.leaves(tree)[0].sharding.device_set))
    return to_host(tree)

  def replies():
    generator = generators.Generator(source, "float32", ("", ""), sees=sees)
    return generator._write(requests)

  monkeypatch.setattr(sharding, "to_host", watched)
  spread = replies()
  assert set(shares) == {4}
  monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
  assert spread == replies()
  assert len({reply for [reply] in spread}) > 1
