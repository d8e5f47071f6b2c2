#!/usr/bin/env bash
# Usage: launch/tpu.sh [--print] NAME ZONE FLAGS...
# Copies the committed files to every host of a TPU VM or pod, and runs there.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $# -gt 2 && "$1" != -* && "$2" != -* ]] || usage
name="$1" everywhere=("--zone=$2" --worker=all)
shift 2

archive="$(mktemp)"
trap 'rm -f "$archive"' EXIT
remote="mkdir -p vlm_jax && tar -xf vlm_jax.tar -C vlm_jax && cd vlm_jax &&"
remote+=" VLM_JAX_COORDINATOR=auto VLM_JAX_EXTRAS=buckets"
remote+=" $(quoted launch/local.sh "$@")"
run git -C "$root" archive --format=tar "--output=$archive" HEAD
run gcloud compute tpus tpu-vm scp "$archive" "$name:vlm_jax.tar" \
  "${everywhere[@]}"
run gcloud compute tpus tpu-vm ssh "$name" "${everywhere[@]}" \
  "--command=$remote"
