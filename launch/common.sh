# shellcheck shell=bash
# Sourced by the cluster scripts, with their arguments. It takes a first
# argument of --print, after which `run` shows commands and runs none.

# shellcheck source=launch/venv.sh
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"

printing=false
if [[ "${1:-}" == --print ]]; then
  printing=true
  shift
fi

# Writes words so that any POSIX shell reads them back as they are.
quoted() {
  local word line="" quote="'\\''"
  for word; do
    [[ "$word" =~ ^[[:alnum:]_./:=,@%+-]+$ ]] || word="'${word//\'/"$quote"}'"
    line+="$word "
  done
  printf '%s\n' "${line% }"
}

run() {
  if $printing; then quoted "$@"; else "$@"; fi
}

# Shows the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}
