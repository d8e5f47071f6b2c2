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

# Makes a virtual environment with the Python that `.python-version` names.
make_venv() {
  local venv="$1" version python="${PYTHON:-}"
  version="$(<"$root/.python-version")"
  if [[ -e "$venv/pyvenv.cfg" ]]; then
    [[ "$("$venv/bin/python" --version)" == "Python $version."* ]] && return
    echo "error: $venv is not of Python $version; remove it and run again." >&2
    exit 2
  fi
  if [[ -z "$python" ]]; then # In the checkout, pyenv reads the same file.
    python="$(cd "$root" && "python$version" -c 'import sys
print(sys.executable)' 2>/dev/null)" || python=python3
  fi
  if [[ "$("$python" --version)" != "Python $version."* ]]; then
    echo "error: Python $version is needed; name it with PYTHON=..." >&2
    exit 2
  fi
  "$python" -m venv "$venv"
}

use_venv() {
  local venv="${VLM_JAX_VENV:-$root/.venv}" extras
  extras="$(echo "$* ${VLM_JAX_EXTRAS:-} $(accelerator_extra)" | xargs | tr ' ' ,)"
  # The stamp changes with the requirements, so a second run installs nothing.
  local stamp
  stamp="$venv/.installed-$extras-$(echo "$root" | cat - "$root/setup.cfg" | cksum | tr -d ' ')"
  if [[ ! -e "$stamp" ]]; then
    make_venv "$venv"
    echo "Installing into $venv; this takes a few minutes, once." >&2
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
      --editable "$root${extras:+[$extras]}" >&2
    touch "$stamp"
  fi
  export PATH="$venv/bin:$PATH"
  # Nothing was compiled to bytecode above, so imports must keep theirs.
  unset PYTHONDONTWRITEBYTECODE
}
