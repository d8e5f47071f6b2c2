"""Tests that frames are chosen by presentation time, in any container."""

import fractions
import struct
import tracemalloc

import av
import hypothesis
from hypothesis import strategies as st
import numpy as np
import pytest

from tests import support
from vlm_jax import errors
from vlm_jax.data import video

BITS = 12


def numbered(index):
  """Returns a frame that shows its index in binary, as wide stripes."""
  stripes = (index >> np.arange(BITS) & 1).astype(np.uint8) * 255
  return np.tile(np.repeat(stripes, 8)[None, :, None], (32, 1, 3))


def number_of(frame):
  return int((frame[16, 4::8, 1] > 127) @ (1 << np.arange(BITS)))


def encode(path, codec, stamps, rate=25, frames=None, tag=None, **options):
  """Writes frame i at stamps[i] / rate seconds."""
  with av.open(str(path), "w") as container:
    stream = container.add_stream(codec, rate, options)
    frames = frames or [numbered(i) for i in range(len(stamps))]
    stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
    stream.cctx.bit_rate = 400_000
    if tag:
      tag(stream)
    for stamp, image in zip(stamps, frames, strict=True):
      frame = av.VideoFrame.from_ndarray(image, "rgb24")
      frame.pts, frame.time_base = int(stamp), fractions.Fraction(1, rate)
      container.mux(stream.encode(frame))
    container.mux(stream.encode())
  return path


def numbers_at(path, times):
  return [number_of(frame) for frame in video.read_frames(path, times)]


FORMATS = {
  "h264.mp4": ("libx264", {"g": "40", "bf": "3"}),
  "open_gop.mp4": ("libx264", {"g": "40", "x264-params": "open-gop=1"}),
  "h264.mkv": ("libx264", {"g": "40"}),
  "h264.ts": ("libx264", {"g": "90"}),
  "h264.flv": ("libx264", {"g": "40"}),
  "h264.avi": ("libx264", {"g": "40", "bf": "3"}),
  "mpeg4.avi": ("mpeg4", {"g": "30", "bf": "2"}),
  "mpeg2.mpg": ("mpeg2video", {"g": "15", "bf": "2"}),
  "vp8.webm": ("libvpx", {"g": "60", "auto-alt-ref": "1"}),
  "vp9.webm": ("libvpx-vp9", {"g": "60", "deadline": "realtime"}),
  "no_timestamps.h264": ("libx264", {"g": "40"}),
}


@pytest.fixture(scope="module", params=FORMATS)
def twenty_seconds(request, tmp_path_factory):
  codec, options = FORMATS[request.param]
  path = tmp_path_factory.mktemp("video") / request.param
  return encode(path, codec, range(500), **options)


def test_duration(twenty_seconds):
  assert video.probe(twenty_seconds).duration == pytest.approx(20, abs=0.01)


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.lists(st.integers(0, 499), min_size=1, max_size=6))
@hypothesis.example([0, 39, 40, 41, 498, 499])
def test_any_frames_in_any_order(twenty_seconds, indices):
  assert numbers_at(twenty_seconds, (np.array(indices) + 0.5) / 25) == indices
  assert numbers_at(twenty_seconds, np.array(indices) / 25) == indices


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_variable_rate_and_late_start(tmp_path, name):
  gaps = np.random.default_rng(0).choice([1, 1, 2, 30], 200)
  stamps = 250 + np.cumsum(gaps)
  path = encode(tmp_path / name, "libx264", stamps, g="20")
  starts = (stamps - stamps[0]) / 25
  times = np.linspace(0.01, starts[-1] + 0.01, 23)

  expected = np.searchsorted(starts, times, "right") - 1
  assert numbers_at(path, times) == expected.tolist()
  assert 0 < video.probe(path).duration - starts[-1] <= 30 / 25


@pytest.mark.parametrize("claimed_ms", [0.0, 7e3, 9e6])
def test_wrong_duration_in_the_header(tmp_path, claimed_ms):
  path = encode(tmp_path / "a.mkv", "libx264", range(500), g="40")
  field = b"\x44\x89\x88"
  true, false = (field + struct.pack(">d", ms) for ms in (2e4, claimed_ms))
  assert true in path.read_bytes()
  path.write_bytes(path.read_bytes().replace(true, false))

  assert video.probe(path).duration == pytest.approx(20)
  assert numbers_at(path, [1, 19.9]) == [25, 497]


def test_joined_transport_streams_continue_the_clock(tmp_path):
  parts = [
    encode(
      tmp_path / f"{first}.ts",
      "libx264",
      range(100),
      frames=[numbered(first + i) for i in range(100)],
    ).read_bytes()
    for first in (0, 100)
  ]
  path = tmp_path / "joined.ts"
  path.write_bytes(b"".join(parts))

  assert video.probe(path).duration == pytest.approx(8)
  assert numbers_at(path, [1.02, 5.02, 7.98]) == [25, 125, 199]


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_and_mirror_tags(tmp_path, quarter_turns, mirror):
  stored = np.zeros((32, 64, 3), np.uint8)
  stored[:16, :16] = 255
  path = encode(
    tmp_path / "a.mp4",
    "libx264",
    range(3),
    frames=[stored] * 3,
    tag=lambda s: s.set_display_rotation(90 * quarter_turns, hflip=mirror),
  )
  shown = np.rot90(stored, quarter_turns)
  shown = shown[:, ::-1] if mirror else shown
  height, width = shown.shape[:2]

  for size in (None, (width, height)):
    frame = video.read_frames(path, [0], size)[0]
    np.testing.assert_array_equal(frame > 127, shown > 127)
  assert video.probe(path).aspect == width / height


def test_full_range_keeps_its_shadows(tmp_path):
  path = tmp_path / "a.webm"
  with av.open(str(path), "w") as container:
    stream = container.add_stream("libvpx-vp9", 25, {"lossless": "1"})
    stream.cctx.width = stream.cctx.height = 32
    stream.cctx.color_range = av.video.reformatter.ColorRange.JPEG
    planes = np.full((48, 32), 128, np.uint8)
    planes[:32] = 12
    container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
    container.mux(stream.encode())

  np.testing.assert_allclose(video.read_frames(path, [0]), 12, atol=1)


def test_frames_are_not_kept(tmp_path):
  path = encode(tmp_path / "a.mp4", "libx264", range(4000), preset="ultrafast")

  def peak(seconds):
    tracemalloc.start()
    for _ in video.iter_frames(path, np.arange(0, seconds, 0.5), 64):
      pass
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size

  assert peak(160) < 2 * peak(16)


def test_bad_files_are_named(tmp_path):
  whole = tmp_path / "whole.mp4"
  with av.open(str(whole), "w", options={"movflags": "faststart"}) as out:
    stream = out.add_stream("libx264", 25)
    stream.cctx.height, stream.cctx.width = 32, 96
    for i in range(500):
      out.mux(stream.encode(av.VideoFrame.from_ndarray(numbered(i), "rgb24")))
    out.mux(stream.encode())
  (tmp_path / "cut.mp4").write_bytes(whole.read_bytes()[:-3000])
  (tmp_path / "text.mp4").write_text("not a video")
  (tmp_path / "empty.mp4").touch()
  (tmp_path / "huge.y4m").write_text("YUV4MPEG2 W9000 H9000 F25:1\nFRAME\n")

  for name, cause in {
    "absent.mp4": "no video file",
    "cut.mp4": "cut short",
    "text.mp4": "Cannot decode",
    "empty.mp4": "Cannot decode",
    "huge.y4m": "limit",
  }.items():
    with pytest.raises(errors.UserError, match=cause) as caught:
      video.probe(tmp_path / name)
    assert name in str(caught.value)


def test_awkward_media_match_a_plain_decode():
  paths = sorted((support.real_data("awkward_media") / "video").iterdir())
  assert len(paths) == 14
  for path in paths:
    with av.open(str(path)) as container:
      frames = list(container.decode(video=0))
    starts = np.array([frame.time - frames[0].time for frame in frames])
    picks = np.linspace(0, len(frames) - 1, 4).astype(int)

    duration = video.probe(path).duration
    assert 0 < duration - starts[-1] <= 1.01 * np.diff(starts).max(), path
    read = video.read_frames(path, starts[picks])
    for pick, actual in zip(picks, read, strict=True):
      frame = frames[pick]
      expected = frame.to_ndarray(
        format="rgb24",
        interpolation="BICUBIC",
        src_color_range=frame.color_range,
      )
      if "reflect" in path.name:
        expected = expected.swapaxes(0, 1)
      else:
        expected = np.rot90(expected, frame.rotation // 90)
      np.testing.assert_array_equal(actual, expected, str(path))


@pytest.mark.slow
def test_ucf101_matches_frames_counted_in_order():
  paths = sorted(support.real_data("ucf101").glob("UCF-101/*/*.avi"))
  assert len(paths) == 179
  for path in paths:
    with av.open(str(path)) as container:
      frames = list(container.decode(video=0))
      slots = container.streams.video[0].frames
    # One clip leaves four slots empty; the rest show a frame in each.
    ticks = np.arange(slots)
    if slots != len(frames):
      ticks = np.array([frame.pts for frame in frames])
    info = video.probe(path)
    picks = np.array([0, 2, 3, len(frames) // 2, len(frames) - 1])

    assert info.duration * info.fps == pytest.approx(slots)
    read = video.read_frames(path, (ticks[picks] + 0.5) / info.fps)
    for pick, actual in zip(picks, read, strict=True):
      expected = frames[pick].to_ndarray(
        format="rgb24", interpolation="BICUBIC"
      )
      assert np.array_equal(actual, expected), (path, pick)
