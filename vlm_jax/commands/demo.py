"""`demo`: serves a page for trying a model, until it is interrupted."""

import argparse
from collections.abc import Iterator
import contextlib
import importlib.util
import os
import pathlib
import signal
import tempfile
import threading

from vlm_jax import errors
from vlm_jax import loading
from vlm_jax.reporting import progress


def run(args: argparse.Namespace) -> Iterator[dict]:
  if not importlib.util.find_spec("gradio"):
    raise errors.UserError(
      "`demo` needs its extra: pip install '.[demo]' in a clone, or "
      "VLM_JAX_EXTRAS=demo before launch/local.sh."
    )
  if args.port is not None and not 0 < args.port < 2**16:
    raise errors.UserError(f"--port is {args.port}; it must be 1 to 65535.")
  task = loading.setup(args.config, args.model, args.overrides).task
  predictor = task.predictor(task.init())
  # So that SIGTERM, too, removes the uploads.
  signal.signal(signal.SIGTERM, signal.default_int_handler)
  with tempfile.TemporaryDirectory() as temporary:
    folder = os.path.realpath(temporary)
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=folder)
    from vlm_jax import demo  # Gradio reads those as it is imported.

    blocks = demo.page(predictor, pathlib.Path(folder))
    address = demo.launch(blocks, args.port)
    progress.say(f"Open {address} in a browser. Ctrl+C ends the demo.")
    yield {"url": address}
    with contextlib.suppress(KeyboardInterrupt):
      threading.Event().wait()
