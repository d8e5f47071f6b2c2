"""Pickles give their arrays, and run nothing."""

import argparse
import pathlib
import pickle

import numpy as np
import pytest
import torch

from vlm_jax import errors
from vlm_jax.data import pickled


class Toucher:
  def __init__(self, path):
    self.path = path

  def __reduce__(self):
    return pathlib.Path.touch, (self.path,)


def test_torch_tensors_of_any_layout(tmp_path):
  base = torch.arange(24.0).reshape(4, 6)
  tensors = dict(
    view=base[1:, ::2].T,
    half=base.half(),
    brain=base.bfloat16(),
    scalar=torch.tensor(3),
    parameter=torch.nn.Parameter(base),
  )
  marker = tmp_path / "ran"
  meta = [argparse.Namespace(a=1), Toucher(marker), np.float64(1)]
  torch.save({"meta": meta, "state_dict": tensors}, tmp_path / "a.pth")
  read = pickled.tensors(tmp_path / "a.pth")
  assert not marker.exists() and read.keys() == tensors.keys()
  for name, expected in tensors.items():
    np.testing.assert_array_equal(
      read[name]().astype("f"), expected.detach().float()
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_pickles_as_jittor_writes(tmp_path, protocol):
  array = np.arange(6, dtype=">f4").reshape(2, 3)
  content = {
    "model": {"a": array, "b": array.T},
    "x": Toucher(tmp_path / "ran"),
  }
  (tmp_path / "a.pkl").write_bytes(
    pickle.dumps(content, protocol) + b"checksum"
  )
  read = pickled.tensors(tmp_path / "a.pkl")
  np.testing.assert_equal([read["a"](), read["b"]()], [array, array.T])
  assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
  "content", [b"", b"text", b"PK\3\4", pickle.dumps([1])]
)
def test_other_files_are_refused(tmp_path, content):
  (tmp_path / "a.pth").write_bytes(content)
  with pytest.raises(errors.UserError, match=r"a\.pth"):
    pickled.tensors(tmp_path / "a.pth")
