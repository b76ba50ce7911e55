# shellcheck shell=bash
# Each script here takes the build folder, and works in a scratch folder.
set -euo pipefail
export LC_ALL=C.UTF-8
# shellcheck disable=SC2034 # the scripts use them
build=$(realpath "$1") source_dir=$(realpath "${BASH_SOURCE[0]%/*}/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect STATUS REGEX COMMAND...: the command must exit with STATUS, and print a matching line.
expect() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" ]] || fail "${*:3} gave status $status, not $1:"$'\n'"$output"
  grep -qE -- "$2" <<<"$output" || fail "${*:3} printed nothing like '$2':"$'\n'"$output"
}

# expect_silence COMMAND...
expect_silence() {
  local output
  output=$("$@" 2>&1) || fail "$* failed: $output"
  [[ -z $output ]] || fail "$* printed: $output"
}

# Copies the example files into examples/, with a tunnel's key that exists.
copy_examples() {
  cp -r "$source_dir/config" examples
  "$build/ibrelay" keygen examples/tunnel.key
  sed -i "s|/etc/ibrelay/tunnel.key|$PWD/examples/tunnel.key|" examples/*.yaml
}
