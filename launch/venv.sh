# shellcheck shell=bash
# Sourced by the other scripts: `use_venv [EXTRA...]` installs and activates.

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

accelerator_extra() {
  if nvidia-smi --list-gpus >/dev/null 2>&1; then
    echo cuda
  elif grep -qsx 0x1ae0 /sys/class/accel/*/device/vendor \
    /sys/bus/pci/drivers/vfio-pci/*/vendor; then # Google's PCI vendor id.
    echo tpu
  fi
}

use_venv() {
  local venv="${VLM_JAX_VENV:-$root/.venv}" python="${PYTHON:-python3}" extras
  extras="$(echo "$* ${VLM_JAX_EXTRAS:-} $(accelerator_extra)" | xargs | tr ' ' ,)"
  # The stamp changes with the requirements, so a second run installs nothing.
  local stamp
  stamp="$venv/.installed-$extras-$(echo "$root" | cat - "$root/setup.cfg" | cksum | tr -d ' ')"
  if [[ ! -e "$stamp" ]]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "error: Python 3.11 or later is needed; name it with PYTHON=..." >&2
      exit 2
    fi
    echo "Installing into $venv; this takes a few minutes, once." >&2
    "$python" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
      --editable "$root${extras:+[$extras]}" >&2
    touch "$stamp"
  fi
  export PATH="$venv/bin:$PATH"
}
