#!/usr/bin/env bash
# Installs PyTorch too, then times the rows named, or all, beside it.
set -euo pipefail
# shellcheck source=launch/venv.sh
source "$(dirname "$0")/venv.sh"
use_venv test
cd "$root"
exec python -m benchmarks.speed "$@"
