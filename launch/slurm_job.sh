#!/usr/bin/env bash
# The batch script of slurm.sh. Slurm runs a copy, so it is given the checkout.
set -euo pipefail
# shellcheck source=launch/venv.sh
source "$1/launch/venv.sh"
shift
use_venv ""

status=0
VLM_JAX_COORDINATOR=auto srun python -m vlm_jax.main "$@" || status=$?
# The warning of the time limit reaches only the tasks. `scancel` also ends this
# script, so a cancelled job stays cancelled.
if [[ "$status" == 143 ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
