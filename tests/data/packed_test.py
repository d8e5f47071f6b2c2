"""Prepared data gives what its files gave, on disk and in a mock bucket."""

import json
import os
import shutil

from etils.epath import backend
from fsspec.implementations import memory
import hypothesis
from hypothesis import strategies as st
import jax
import numpy as np
import pytest

from benchmarks import common
from tests import support
import vlm_jax
from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import leases
from vlm_jax import loading
from vlm_jax.data import image
from vlm_jax.data import packed
from vlm_jax.data import packing

CONTENT = np.random.default_rng(0).bytes(2 * packed.PIECE + 5) + bytes(9)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
  root, out = tmp_path_factory.mktemp("a [b]"), tmp_path_factory.mktemp("out")
  for name, content in {
    "é.MP4": CONTENT,
    "b.txt": b"b\0",
    "c.png": b"",
  }.items():
    (root / name).write_bytes(content)
  packing.write(out, root, sorted(root.iterdir()))
  return out


@hypothesis.given(st.integers(0, len(CONTENT) + 9), st.integers(0, 2**21))
def test_any_part_of_a_file(pack, start, count):
  root = packed.root(str(pack))
  assert (root / "b.txt").read_bytes() == b"b\0"
  assert (root / "é.MP4").stat().st_size == len(CONTENT)
  with packed.open_file(root / "é.MP4") as file:
    file.seek(start)
    assert file.read(count) == CONTENT[start : start + count]


@pytest.mark.parametrize(
  "change, message",
  [
    ({"files": {"../x": [1, 0, False]}}, "leads out"),
    ({"shards": ["gone"], "digest": "other"}, "missing or damaged"),
    ({"format_version": 2}, "Upgrade"),
  ],
)
def test_a_bad_manifest_is_refused(pack, tmp_path, change, message):
  about = json.loads((pack / packed.MANIFEST).read_text())
  files.write_json(tmp_path / packed.MANIFEST, about | change)
  with pytest.raises(errors.UserError, match=message):
    packed.root(str(tmp_path))


def _pictures(root):
  rng = np.random.default_rng(0)
  for folder in ("images", "masks"):
    (root / folder).mkdir(parents=True)
  for i in range(6):
    picture = rng.integers(0, 256, (40, 60, 3), np.uint8)
    (root / f"images/{i}.png").write_bytes(image.png(picture))
    (root / f"masks/{i}.png").write_bytes(image.png(picture[..., 0] % 2))
  (root / "classes.txt").write_text("sky\nland\n")
  lines = "".join(f"images/{i}.png,What is {i}?,it\n" for i in range(6))
  (root / "train.csv").write_text("image,question,answer\n" + lines)


def _classes(root):
  for i in range(8):
    support.render(root / f"{i % 2}/{i}.mp4", 20, ("a red circle", i, 16))


@pytest.mark.parametrize(
  "name, write, settings",
  [
    ("distime", lambda r: support.moments(r, 3, 1), {"data.name": "moments"}),
    ("zegclip", _pictures, {"data.name": "masks", "data.augment": True}),
    ("droppath", _classes, {"data.name": "video_folders"}),
    ("kat", _pictures, {"data.name": "questions", "model.sources": "none"}),
  ],
)
def test_training_sees_the_same_examples(
  name, write, settings, tmp_path, capsys
):
  root, out = tmp_path / "data", tmp_path / "packed"
  write(root)

  def stream(folder):
    own = settings | {"data.root": folder}
    task = loading.setup(common.tiny(name), None, own).task
    digest = task.read(train=True)
    params = task.init() if name == "distime" else task.layout()
    return digest, jax.tree.leaves(list(task.examples(params).dataset[:4]))

  expected = stream(root)
  flags = ["prepare", f"--config={common.tiny(name)}", f"--output={out}"]
  flags += [f"--config.{key}={value}" for key, value in settings.items()]
  flags += [f"--config.data.root={root}"]
  assert support.run(capsys, *flags)[0] == 0
  assert "is not empty" in support.refusal(capsys, *flags)
  shutil.rmtree(root)
  np.testing.assert_equal(stream(out), expected)


def test_videos_outside_the_root_are_refused(tmp_path, capsys):
  data = support.moments(tmp_path / "data", 1, 1)
  elsewhere = (tmp_path / "data/videos").rename(tmp_path / "videos")
  flags = f"--config={support.TINY}", *data, f"--config.data.videos={elsewhere}"
  said = support.refusal(
    capsys, "prepare", *flags, f"--output={tmp_path / 'o'}"
  )
  assert "not under data.root" in said


@pytest.fixture
def bucket(monkeypatch):
  """Serves gs:// from memory, so that nothing reaches the network."""

  class Store(memory.MemoryFileSystem):
    cachable, store, pseudo_dirs = False, {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
      return super()._strip_protocol(os.fspath(path).removeprefix("gs://"))

  local = backend.fsspec_backend.fs
  monkeypatch.setenv("EPATH_USE_TF", "0")
  monkeypatch.setattr(
    backend.fsspec_backend,
    "fs",
    lambda path: Store() if buckets.holds(path) else local(path),
  )
  return buckets.path("gs://mock")


def test_a_bucket_is_held_until_its_holder_ends_or_dies(bucket, monkeypatch):
  monkeypatch.setattr(leases, "_BEAT", 0.05)
  folder = bucket / "run"
  with files.lock(folder, ""):
    [lease] = folder.iterdir()
    with (
      pytest.raises(errors.UserError, match="busy"),
      files.lock(folder, "busy"),
    ):
      pass
    assert [*folder.iterdir()] == [lease]
  assert not lease.exists()
  lease.write_bytes(b"of a killed process")
  with files.lock(folder, ""):
    assert not lease.exists()


@pytest.mark.slow
def test_a_model_and_a_work_directory_in_a_bucket(bucket, tmp_path, capsys):
  stored = support.ROOT / "tests/stored/distime_v1"
  for _ in range(2):
    with files.replacing_folder(bucket / "run/model") as partial:
      shutil.copytree(stored / "model", partial, dirs_exist_ok=True)
  asked = stored / "clip.mp4", "a red circle"
  expected = vlm_jax.load(stored / "model").predict(*asked)
  assert vlm_jax.load("gs://mock/run").predict(*asked) == expected

  flags = "eval", f"--config={support.TINY}", "--workdir=gs://mock/scores"
  flags += ("--model=gs://mock/run", *support.moments(tmp_path, 1, 1))
  _, [scores], _ = support.run(capsys, *flags)
  assert json.loads((bucket / "scores/metrics.json").read_text()) == scores
  assert "seed was 0" in support.refusal(capsys, *flags, "--config.seed=1")
  assert "what `prepare` wrote" in support.refusal(
    capsys, *flags, "--config.data.root=gs://mock/run"
  )
