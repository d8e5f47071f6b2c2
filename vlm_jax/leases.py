"""A lock on a folder in a bucket, which has no locks of its own.

Its holder keeps rewriting a hidden file. One that stays the same for a while
was left by a killed process. No two clocks are compared.
"""

from collections.abc import Iterator
import contextlib
import threading
import time
import uuid

from vlm_jax import buckets

_PREFIX = ".lease."
_BEAT = 5.0  # Seconds between writes; a bucket allows one a second.
_PATIENCE = 6  # Beats.


def _read(path: buckets.Path) -> bytes | None:
  try:
    return path.read_bytes()
  except FileNotFoundError:
    return None


def _is_renewed(path: buckets.Path) -> bool:
  first = _read(path)
  for _ in range(_PATIENCE):
    time.sleep(_BEAT)
    if (now := _read(path)) != first or now is None:
      return now is not None
  path.unlink(missing_ok=True)
  return False


@contextlib.contextmanager
def hold(folder: buckets.Path, busy: Exception) -> Iterator[None]:
  """Raises `busy` if another process holds the folder, or is taking it."""
  own, released = folder / f"{_PREFIX}{uuid.uuid4().hex}", threading.Event()

  def keep() -> None:
    while not released.wait(_BEAT):
      with contextlib.suppress(OSError):  # The next beat tries again.
        own.write_bytes(uuid.uuid4().bytes)

  # Written before looking, so that of two rivals one at least sees the other.
  own.write_bytes(uuid.uuid4().bytes)
  keeper = threading.Thread(target=keep, daemon=True)
  keeper.start()
  try:
    leases = [p for p in folder.iterdir() if p.name.startswith(_PREFIX)]
    if any(_is_renewed(path) for path in leases if path.name != own.name):
      raise busy
    yield
  finally:
    released.set()
    keeper.join()
    own.unlink(missing_ok=True)
