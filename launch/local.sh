#!/usr/bin/env bash
# Installs vlm_jax for this machine's hardware, then runs it with these flags.
set -euo pipefail
# shellcheck source=launch/venv.sh
source "$(dirname "$0")/venv.sh"
use_venv ""
exec python -m vlm_jax.main "$@"
