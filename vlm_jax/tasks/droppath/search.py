"""The search: from a template to its ranked strategies and the best network."""

import copy
import dataclasses
import json
from typing import Any

from vlm_jax import buckets
from vlm_jax.tasks.droppath import pictures
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import ranking
from vlm_jax.tasks.droppath import strategies
from vlm_jax.tasks.droppath import task as task_lib
from vlm_jax.training import export
from vlm_jax.training import protocol
from vlm_jax.training import workdir


def run(
  template: task_lib.DropPath, params: protocol.Params, folder: buckets.Path
) -> tuple[list[dict[str, Any]], protocol.Evaluation]:
  """Fills a work directory; returns the ranking, and the best one's scores."""
  proposed = ranking.propose(template, params)
  rows = ranking.rank(template, params, proposed, template.ranking)
  config = copy.deepcopy(template.config)
  config.model.strategy = rows[0]["strategy"]
  best = task_lib.DropPath(
    config, template.mesh, protocol.Start(template.exported)
  )
  best.read(train=False)
  pruned = best.init()
  export.write(folder / "model", config, best, pruned)
  scored = best.evaluate(pruned)
  chances = posterior.Posterior(template.architecture, params).marginals(
    square_root=config.search.square_root_marginals
  )
  chosen = strategies.parse(config.model.strategy, template.architecture)
  figures = [
    ("The chance of each unit by layer", pictures.marginals(chances, chosen)),
    ("Accuracy by cost, with 95% intervals", pictures.accuracy_by_cost(rows)),
  ]
  lines = "".join(json.dumps(row) + "\n" for row in rows)
  result = dataclasses.replace(
    scored,
    summary=f"Of {len(rows)} strategies ranked on {len(template.ranking)} "
    f"held-out training videos, the best is {config.model.strategy}. "
    f"{scored.summary}",
    predictions={**scored.predictions, "strategies.jsonl": lines},
    pictures=lambda: figures + scored.pictures(),
  )
  workdir.write_results(folder, config, result)
  return rows, result
