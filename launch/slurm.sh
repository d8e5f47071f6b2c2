#!/usr/bin/env bash
# Usage: launch/slurm.sh [--print] SBATCH_OPTIONS... -- FLAGS...
# Submits a job that saves and requeues itself before its time runs out. Ask for
# one task for each GPU, as in --nodes=2 --ntasks-per-node=8 --gres=gpu:8.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
options=(--job-name=vlm_jax --requeue --open-mode=append --signal=TERM@180)
while [[ $# -gt 0 && "$1" != -- ]]; do
  options+=("$1")
  shift
done
[[ $# -gt 1 ]] || usage
shift
run sbatch "${options[@]}" "$root/launch/slurm_job.sh" "$root" "$@"
