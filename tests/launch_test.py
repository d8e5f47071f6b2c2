"""The launch scripts, with stand-ins for the programs that they call."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests import support

FLAGS = ["predict", '--query=it\'s a "b"  $(c) $HOME `d` \\ é;*', "", "x\ny"]
MAIN = ["-m", "vlm_jax.main", *FLAGS]

# Each records its call, and then does what it would do to the next program.
_RECORD = """#!{python}
import json, os, subprocess, sys
name, args = os.path.basename(sys.argv[0]), sys.argv[1:]
if args[:1] == ["--version"]:
  sys.exit(print("Python", os.environ["VERSION"]))
if args[:1] == ["-c"]:
  os.execv(sys.executable, [sys.executable, *args])
call = dict(name=name, args=args, env=dict(os.environ))
call["input"] = sys.stdin.read() if name == "kubectl" else ""
with open(os.environ["CALLS"], "a") as file:
  file.write(json.dumps(call) + "\\n")
if name == "sbatch":
  args = [a for i, a in enumerate(args) if not (a[:2] == "--" and i < 5)]
if name in ("sbatch", "srun"):
  sys.exit(subprocess.call(args))
if args[:2] == ["-m", "vlm_jax.main"]:
  sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture
def launch(tmp_path):
  tools = tmp_path / "venv" / "bin"
  tools.mkdir(parents=True)
  for name in "python pip git gcloud sbatch srun scontrol kubectl".split():
    (tools / name).write_text(_RECORD.format(python=sys.executable))
    (tools / name).chmod(0o755)
  root = tmp_path / "a checkout"
  shutil.copytree(support.ROOT / "launch", root / "launch")
  shutil.copy(support.ROOT / "setup.cfg", root)
  (root / ".python-version").write_text("3.14\n")
  log = tmp_path / "calls"

  def run(script, *args, **more):
    log.write_text("")
    env = (
      dict(
        PATH=f"{tools}:{os.defpath}",
        PYTHON=str(tools / "python"),
        VLM_JAX_VENV=str(tools.parent),
        CALLS=str(log),
        VERSION="3.14.2",
      )
      | more
    )
    done = subprocess.run(
      [root / "launch" / script, *args], env=env, capture_output=True, text=True
    )
    return done, [json.loads(line) for line in log.read_text().splitlines()]

  return run


def _mains(calls):
  return [c for c in calls if c["args"][:2] == MAIN[:2]]


@pytest.mark.parametrize("existing", [False, True])
def test_another_python_is_refused_before_installing(
  launch, tmp_path, existing
):
  if existing:
    (tmp_path / "venv" / "pyvenv.cfg").touch()
  done, calls = launch("local.sh", *FLAGS, VERSION="3.11.7")
  assert (done.returncode, calls) == (2, []) and "Python 3.14" in done.stderr
  assert ("remove it" in done.stderr) == existing


def test_each_process_gets_its_number_and_a_failure_is_returned(launch):
  done, calls = launch("processes.sh", "3", *FLAGS, STATUS="2")
  mains = _mains(calls)
  assert done.returncode == 2 and [c["args"] for c in mains] == [MAIN] * 3
  assert {c["env"]["VLM_JAX_PROCESS"] for c in mains} == {"0", "1", "2"}
  [address] = {c["env"]["VLM_JAX_COORDINATOR"] for c in mains}
  assert address.startswith("127.0.0.1:")


def test_flags_survive_the_tpu_hosts_shell(launch):
  _, calls = launch("tpu.sh", "pod", "a-zone", *FLAGS)
  assert [c["name"] for c in calls] == ["git", "gcloud", "gcloud"]
  assert "--worker=all" in calls[-1]["args"]
  flags = calls[-1]["args"][-1].split("launch/local.sh")[1]
  echoed = subprocess.check_output(["sh", "-c", f"printf '%s\\0'{flags}"])
  assert echoed.decode().split("\0")[:-1] == FLAGS


@pytest.mark.parametrize("status", [0, 2, 143])
def test_slurm_requeues_only_after_sigterm(launch, status):
  done, calls = launch(
    "slurm.sh", "--nodes=2", "--", *FLAGS, STATUS=str(status), SLURM_JOB_ID="7"
  )
  assert done.returncode == status and _mains(calls)[0]["args"] == MAIN
  requeued = [c["args"] for c in calls if c["name"] == "scontrol"]
  assert requeued == [["requeue", "7"]] * (status == 143)


def test_the_kubernetes_job_holds_the_flags(launch):
  _, [call] = launch("kubernetes.sh", "job", "vlm:1", "4", "8", *FLAGS)
  service, job = yaml.safe_load_all(call["input"])
  pod = job["spec"]["template"]["spec"]
  assert pod["subdomain"] == service["metadata"]["name"]
  assert job["spec"]["completions"] == 4
  assert pod["containers"][0]["args"] == [f.replace("$", "$$") for f in FLAGS]


@pytest.mark.parametrize(
  "words",
  ["processes.sh 2", "tpu.sh a b", "slurm.sh --", "kubernetes.sh a b 1 1"],
)
def test_printing_runs_nothing_and_no_flags_gives_the_usage(launch, words):
  script, *args = words.split()
  done, calls = launch(script, "--print", *args, "--query=a  b")
  assert (done.returncode, calls) == (0, [])
  assert "--query=a  b" in " ".join(shlex.split(done.stdout, comments=True))
  done, calls = launch(script, *args)
  assert (done.returncode, calls) == (2, []) and "Usage" in done.stderr
