"""Edits the built-in facts, and asks a trained KAT model again.

python -m benchmarks.kat_edits MODEL OUT

Each shop takes the next one's description. Of the evaluation questions whose
answer that changes, this reports how many get the new answer, and the old.
"""

import argparse
import pathlib

import numpy as np

from benchmarks import common
import vlm_jax
from vlm_jax.tasks.kat.datasets import rendered


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("model")
  parser.add_argument("out", type=pathlib.Path)
  args = parser.parse_args()
  entries, facts = rendered.knowledge(), args.out / "facts.jsonl"
  moved = zip(entries, entries[1:] + entries[:1], strict=True)
  common.write_lines(
    facts, [dict(label=a.label, description=b.description) for a, b in moved]
  )
  index = args.out / "index"
  common.command(
    "index",
    f"--config={common.config('kat')}",
    f"--input={facts}",
    f"--output={index}",
  )
  pictures = [*dict.fromkeys(q.image for q in rendered.load("small", "val"))]
  predictor = vlm_jax.load(args.model, {"knowledge.index": str(index)})
  results = predictor.predict(pictures, list(rendered.FACTS))
  said = np.reshape([r["answer"] for r in results], (len(pictures), -1))
  answers = np.array([own for _, own in rendered._shops()])
  # The evaluation split counts back from the last shop.
  old, new = (np.roll(answers, -i, 0)[::-1][: len(said)] for i in (0, 1))
  changed = old != new
  common.report(
    changed=int(changed.sum()),
    new_answer=int((said == new)[changed].sum()),
    old_answer=int((said == old)[changed].sum()),
  )


if __name__ == "__main__":
  main()
