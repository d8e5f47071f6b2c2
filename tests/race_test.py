"""The speed benchmark times only sides that agree."""

import pytest

from benchmarks.speed import race


class Ours(race.Ours):
  calls = 0

  def job(self):
    self.calls += 1
    return 1

  def machine(self):
    return race.Machine("float32", 1e9)

  def agree(self, job, ours, theirs, exact):
    if ours != theirs:
      raise ValueError("They differ.")


class Theirs(race.Theirs):
  def __init__(self, answer):
    super().__init__(False, "float32")
    self.job = lambda: answer

  def share(self, job):
    return 0.25


def test_a_peer_that_disagrees_is_not_timed():
  ours = Ours()
  with pytest.raises(ValueError, match="differ"):
    list(race.race("job", ours, {"plain": Theirs(2)}, 3))
  assert ours.calls == 1


def test_a_share_of_a_job_is_scaled(monkeypatch):
  monkeypatch.setattr(race.common, "timed", lambda run: (2.0, run()))
  [line] = race.race("job", Ours(), {"plain": Theirs(1)}, 3)
  assert (line["ours_s"], line["peer_s"], line["speedup"]) == (2, 8, 4)


@pytest.mark.parametrize("asked, taken", [(None, 2), (3, 3)])
def test_a_long_row_takes_fewer_rounds_unless_asked(asked, taken, monkeypatch):
  monkeypatch.setattr(race.common, "timed", lambda run: (20.0, run()))
  [line] = race.race("job", Ours(), {"plain": Theirs(1)}, asked)
  assert line["rounds"] == taken
