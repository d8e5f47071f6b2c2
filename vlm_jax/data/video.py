"""Reads frames from a video file by presentation time.

Time 0 is the first frame. Frame counts and durations in the header are never
trusted: the length comes from the last packet.
"""

from collections.abc import Iterable, Iterator, Sequence
import contextlib
import dataclasses
import fractions
import math
import os
import pathlib
import tempfile
from typing import Any

import av
import numpy as np

from vlm_jax import errors
from vlm_jax.data import packed

MAX_PIXELS = 8192 * 8192
MAX_SECONDS = 48 * 3600
SUFFIXES = frozenset(
  ".3gp .avi .flv .gif .h264 .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv "
  ".ts .webm .wmv".split()
)

# In a file with no index, a longer gap is crossed by seeking.
_SEEK_GAP = 5.0
# In a stream that allows it, a larger jump is a break in the clock.
_BREAK_BACK, _BREAK_FORWARD = 1.0, 10.0

Size = int | tuple[int, int]  # A side, or a width and a height.


@dataclasses.dataclass(frozen=True)
class Info:
  """What a video really holds."""

  duration: float  # Seconds from the first frame to the end of the last.
  fps: float  # The nominal rate.
  aspect: float  # Width over height, as shown.
  height: int  # In pixels, as shown.


class _Reader:
  """An open video and a position in it."""

  def __init__(self, path: pathlib.Path) -> None:
    self._path = path
    self._open()

  def _open(self) -> None:
    # A playlist posing as a video must not be able to open a connection.
    options = {"protocol_whitelist": "file"}
    source = packed.open_packed(self._path) or str(self._path.absolute())
    self._container = av.open(source, "r", options=options)
    streams = [s for s in self._container.streams.video if s.cctx]
    if not streams:
      self.close()
      raise errors.UserError(f"{self._path} has no video stream to decode.")
    self._stream = streams[0]
    self._stream.cctx.thread_type = "AUTO"
    self._tick = float(self._stream.time_base or 0)
    # AVI stores no presentation times, and FFmpeg's guesses come out shuffled.
    # Decoding times tick once per frame shown.
    self._clock = "dts" if self._container.format.name == "avi" else "pts"

  def close(self) -> None:
    self._container.close()

  def _rewind(self) -> None:
    self.close()
    self._open()

  def _stamp(self, item: av.Packet | av.VideoFrame) -> float | None:
    ticks = getattr(item, self._clock)
    return None if ticks is None else ticks * self._tick

  def _length(self, item: av.Packet | av.VideoFrame) -> float:
    return (item.duration or 0) * self._tick or 1 / self._fps

  def probe(self) -> Info:
    """Finds the start, the end and the orientation."""
    stream = self._stream
    self._check_header()
    self._fps = float(stream.average_rate or stream.guessed_rate or 25)
    first = next(self._container.decode(stream), None)
    if first is None:
      raise errors.UserError(f"{self._path} has no frame that decodes.")
    matrix = first.side_data.get("DISPLAYMATRIX")
    values = np.frombuffer(bytes(matrix), np.int32) if matrix else np.eye(3)
    (a, b), (c, d) = values.reshape(3, 3)[:2, :2].tolist()
    # The matrix sends (x, y) to (a x + c y, b x + d y).
    self._turned = abs(b) > abs(a)
    self._flips = tuple(
      axis
      for axis, sign in enumerate((b, c) if self._turned else (d, a))
      if sign < 0
    )
    aspect = first.width * float(stream.sample_aspect_ratio or 1) / first.height

    origin = self._stamp(first)
    self._origin = origin or 0.0
    # Program streams stamp only some frames, so times after a seek are guesses.
    timed = origin is not None and self._container.format.name != "mpeg"
    end = self._last_packet_end() if timed else None
    self._seekable = end is not None
    if end is None:
      self._rewind()
      end = max(time + self._length(f) for time, f in self._decode(0.0))
    if end > MAX_SECONDS:
      raise errors.UserError(
        f"{self._path} lasts {end / 3600:.0f} hours; the limit is "
        f"{MAX_SECONDS // 3600}. Cut it into parts."
      )
    if self._turned:
      return Info(end, self._fps, 1 / aspect, first.width)
    return Info(end, self._fps, aspect, first.height)

  def _check_header(self) -> None:
    codec, index = self._stream.cctx, self._stream.index_entries
    if codec.width * codec.height > MAX_PIXELS:
      raise errors.UserError(
        f"{self._path} is {codec.width}x{codec.height}; the limit is "
        f"{MAX_PIXELS:,} pixels a frame. Scale it down."
      )
    size = self._container.size or math.inf
    if len(index) and index[len(index) - 1].pos > size:
      raise errors.UserError(
        f"{self._path} is cut short: its index points past the end of the "
        "file. Copy or download it again."
      )

  def _last_packet_end(self) -> float | None:
    """Returns the duration, or None if only decoding everything can tell."""
    flags = av.format.Flags(self._container.format.flags)
    # Joined transport streams restart their clock, so they are read through.
    may_break = av.format.Flags.ts_discont in flags
    claimed = (self._container.duration or 0) / av.time_base
    skips = [claimed - _SEEK_GAP] * (claimed > _SEEK_GAP and not may_break)
    for skip in (*skips, 0):
      self._seek(skip)
      end = last = None
      for packet in self._container.demux(self._stream):
        stamp = self._stamp(packet)
        if stamp is None or packet.is_discard:
          continue
        jump = stamp - (stamp if last is None else last)
        if may_break and not -_BREAK_BACK < jump < _BREAK_FORWARD:
          return None
        last = stamp
        end = max(stamp + self._length(packet), end or -math.inf)
      if end is not None:
        # A frame's decoding time trails its packet's by the decoder's delay.
        start = (self._stream.start_time or 0) * self._tick
        return end - (start if self._clock == "dts" else self._origin)
    return None

  def _ticks(self, time: float) -> int:
    return math.floor((self._origin + time) / self._tick)

  def _seek(self, time: float) -> None:
    if time > 0:
      with contextlib.suppress(av.FFmpegError):  # Not every format can.
        self._container.seek(self._ticks(time), stream=self._stream)
        return
    self._rewind()

  def _decode(
    self, start: float | None
  ) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yields timed frames from here; `start` is the first time, if known."""
    previous, expected, origin = -math.inf, start, self._origin
    synced = start is not None
    for packet in self._container.demux(self._stream):
      # After a seek, packets before a key frame decode to errors or rubbish.
      synced = synced or packet.is_keyframe
      for frame in packet.decode() if synced else ():
        stamp = self._stamp(frame)
        time = expected if stamp is None else stamp - origin
        if time is None:
          continue
        if not self._seekable and expected is not None:
          jump = time - expected
          if not -_BREAK_BACK < jump < _BREAK_FORWARD:
            origin, time = origin + jump, expected
        previous = max(time, previous)
        expected = previous + self._length(frame)
        yield previous, frame

  def _worth_seeking(self, now: float, target: float) -> bool:
    if not self._seekable:
      return False
    index = self._stream.index_entries
    key = index.search_timestamp(self._ticks(target)) if len(index) else -1
    if key < 0:
      return target - now > _SEEK_GAP
    return index[key].timestamp > self._ticks(now + 0.5)

  def _decode_from(
    self, target: float
  ) -> tuple[av.VideoFrame, Iterator[tuple[float, av.VideoFrame]]]:
    """Returns a frame at or before `target`, and the frames after it."""
    margin = 0.0
    while True:
      start = target - margin if self._seekable else 0
      self._seek(start)
      frames = self._decode(None if start > 0 else 0.0)
      time, frame = next(frames, (math.inf, None))
      if frame is not None and (time <= target or start <= 0):
        return frame, frames
      if start <= 0:
        raise errors.UserError(f"{self._path} has no frame that decodes.")
      # The seek landed late, as it can without an index or with B-frames.
      margin = max(4 * margin, 1.0)

  def shown_at(self, times: Iterable[float]) -> Iterator[av.VideoFrame]:
    """Yields the frame on screen at each of some ascending times."""
    upcoming: tuple[float, av.VideoFrame] | None = None
    started = False
    for time in times:
      time += 1e-3  # Some containers round their times to milliseconds.
      if not started or (upcoming and self._worth_seeking(upcoming[0], time)):
        shown, frames = self._decode_from(time)
        upcoming, started = next(frames, None), True
      while upcoming and upcoming[0] <= time:
        shown, upcoming = upcoming[1], next(frames, None)
      yield shown

  def to_rgb(self, frame: av.VideoFrame, size: Size | None) -> np.ndarray:
    width, height = frame.width, frame.height
    if size is not None:
      width, height = (size, size) if isinstance(size, int) else size
      if self._turned:
        width, height = height, width
    image = frame.to_ndarray(
      width=width,
      height=height,
      format="rgb24",
      interpolation="BICUBIC",
      src_color_range=frame.color_range,
    )
    return np.flip(image.swapaxes(0, 1) if self._turned else image, self._flips)


@contextlib.contextmanager
def _opened(path: str | os.PathLike) -> Iterator[tuple[_Reader, Info]]:
  path = pathlib.Path(path)
  if not path.is_file():
    raise errors.UserError(f"There is no video file at {path}.")
  try:
    with contextlib.closing(_Reader(path)) as reader:
      yield reader, reader.probe()
  except av.FFmpegError as error:
    raise errors.UserError(
      f"Cannot decode {path}: {error.strerror}. The file is damaged or is not "
      "a video; replace it or remove it."
    ) from error


def probe(path: str | os.PathLike) -> Info:
  """Measures a video, or raises a `UserError` that names it."""
  with _opened(path) as (_, info):
    return info


def iter_frames(
  path: str | os.PathLike, times: Iterable[float], size: Size | None = None
) -> Iterator[np.ndarray]:
  """Yields the upright RGB frame [H, W, 3] on screen at each time.

  Args:
    path: The video file.
    times: Ascending seconds. Past the end, the last frame stays on screen.
    size: What to resize to, bicubically; by default the stored size.
  """
  with _opened(path) as (reader, _):
    for frame in reader.shown_at(times):
      yield reader.to_rgb(frame, size)


def read_frames(
  path: str | os.PathLike,
  times: Sequence[float] | np.ndarray,
  size: Size | None = None,
) -> np.ndarray:
  """Returns the frames [T, H, W, 3] on screen at these times, in any order."""
  unique, order = np.unique(times, return_inverse=True)
  return np.stack(list(iter_frames(path, unique, size)))[order]


def _encode(stream: Any, frames: Iterable[np.ndarray]) -> None:
  for index, frame in enumerate(frames):
    if index == 0:
      stream.cctx.height, stream.cctx.width = frame.shape[:2]
    picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
    stream.container.mux(stream.encode(picture))
  stream.container.mux(stream.encode())


def write(
  path: str | os.PathLike, frames: Iterable[np.ndarray], fps: int
) -> None:
  """Encodes RGB frames with even sides as H.264."""
  with av.open(str(path), "w") as container:
    # One thread, so that the file is the same on every machine.
    options = {"preset": "veryfast", "threads": "1"}
    _encode(container.add_stream("libx264", fps, options), frames)


def write_lossless(
  path: str | os.PathLike, frames: Iterable[np.ndarray], fps: float
) -> None:
  """Stores RGB frames of any size as they are."""
  rate = fractions.Fraction(fps).limit_denominator(1001)
  with av.open(str(path), "w", "nut") as container:
    stream: Any = container.add_stream("rawvideo", rate)
    stream.cctx.pix_fmt = "rgb24"
    _encode(stream, frames)


def mp4(frames: Iterable[np.ndarray], fps: int) -> bytes:
  """Returns the file that `write` makes."""
  with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, "video.mp4")
    write(path, frames, fps)
    return path.read_bytes()
