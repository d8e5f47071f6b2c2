"""Times a repeated `predict` command, and sampling frames from a long video.

python -m benchmarks.latency MODEL

MODEL is a trained DisTime. The hour of video is one minute, 60 times over.
"""

import argparse
import pathlib
import statistics
import tempfile

import av
import numpy as np

from benchmarks import common
from vlm_jax.data import image
from vlm_jax.data import video
from vlm_jax.tasks.distime.datasets import scenes

_FPS, _SIZE = 25, (360, 640)


def _scene(seed: int) -> list[np.ndarray]:
  rng = np.random.default_rng(seed)
  return [*scenes.render(*scenes.script(rng), rng)]


def _repeat(minute: pathlib.Path, path: pathlib.Path, times: int) -> None:
  with av.open(minute) as source, av.open(path, "w") as target:
    stream = target.add_stream_from_template(source.streams.video[0])
    for index in range(times):
      source.seek(0)
      for packet in source.demux():
        if packet.size:
          shift = round(60 * index / packet.time_base)
          packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
          packet.stream = stream
          target.mux(packet)


def _sampling(folder: pathlib.Path) -> None:
  frames = [image.resized(frame, _SIZE) for frame in _scene(0)]
  minute, hour = folder / "minute.mp4", folder / "hour.mp4"
  video.write(minute, (frames[i % len(frames)] for i in range(60 * _FPS)), _FPS)
  _repeat(minute, hour, 60)
  for path in (minute, hour):
    duration = video.probe(path).duration
    times = (np.arange(16) + 0.5) / 16 * duration
    each = [common.timed(video.read_frames, path, times, 256) for _ in range(5)]
    seconds = statistics.median(seconds for seconds, _ in each)
    common.report(job="16 frames", duration=duration, seconds=seconds)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("model")
  model = parser.parse_args().model
  with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    for seed in range(2):
      video.write(folder / f"{seed}.mp4", _scene(seed), scenes.FPS)
    for job, clip in (("first", 0), ("same clip", 0), ("new clip", 1)):
      flags = f"--model={model}", f"--input={folder}/{clip}.mp4"
      seconds, _ = common.timed(
        common.command, "predict", *flags, "--query=a red circle"
      )
      common.report(job=job, seconds=seconds)
    _sampling(folder)


if __name__ == "__main__":
  main()
