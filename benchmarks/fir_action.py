"""Writes the FIR action dataset's labels as `val.csv` of a `moments` dataset.

python -m benchmarks.fir_action FIR_ACTION OUT

The spans are the dataset's own (H. Zhang, 2020). The sentences are ours, one
for each class name.
"""

import argparse
import csv
import pathlib

_SENSOR_RATE = 7.8  # The labels count frames of a thermal sensor.
_SENTENCES = {
  "walk": "a person walks",
  "standup": "a person stands up",
  "sitdown": "a person sits down",
  "falling": "a person falls down",
  "falled": "a person lies on the floor",
  "lying": "a person lies down on the bed",
  "sleeping": "a person sleeps",
}


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("source", type=pathlib.Path)
  parser.add_argument("out", type=pathlib.Path)
  args = parser.parse_args()
  args.out.mkdir(parents=True)
  (args.out / "videos").symlink_to(args.source.absolute() / "video")
  lines = (args.source / "labels/labels.csv").read_text().splitlines()
  with open(args.out / "val.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["video", "start", "end", "query"])
    for name, *cells in csv.reader(lines):
      for start, end, label in zip(
        cells[::3], cells[1::3], cells[2::3], strict=False
      ):
        times = [round(int(frame) / _SENSOR_RATE, 2) for frame in (start, end)]
        writer.writerow([name.removesuffix(".csv"), *times, _SENTENCES[label]])


if __name__ == "__main__":
  main()
