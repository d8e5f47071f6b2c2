#!/usr/bin/env bash
# Usage: launch/processes.sh [--print] COUNT FLAGS...
# Runs one job as several processes on this machine, each with one GPU if there
# are any.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $# -gt 1 && "$1" =~ ^[1-9][0-9]*$ ]] || usage
count="$1"
shift

$printing || use_venv ""
port="$("${PYTHON:-python3}" -c 'import socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
started=()
trap 'kill -TERM "${started[@]}" 2>/dev/null || true' TERM INT
for ((index = 0; index < count; index++)); do
  command=(env "VLM_JAX_COORDINATOR=127.0.0.1:$port" "VLM_JAX_PROCESSES=$count"
    "VLM_JAX_PROCESS=$index" "JAX_LOCAL_DEVICE_IDS=$index"
    python -m vlm_jax.main "$@")
  if $printing; then
    echo "$(quoted "${command[@]}") &"
  else
    "${command[@]}" &
    started+=("$!")
  fi
done

status=0
for process in ${started[@]+"${started[@]}"}; do
  # A signal interrupts `wait` while the process is still saving.
  until wait "$process"; do
    ended=$?
    kill -0 "$process" 2>/dev/null || { status="$ended" && break; }
  done
done
exit "$status"
