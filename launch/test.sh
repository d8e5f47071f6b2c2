#!/usr/bin/env bash
# Installs what the tests need, then runs pytest with these arguments.
set -euo pipefail
# shellcheck source=launch/venv.sh
source "$(dirname "$0")/venv.sh"
use_venv test
cd "$root"
exec python -m pytest --numprocesses=2 --dist=loadfile \
  --no-loadscope-reorder "$@"
