# shellcheck shell=bash
# demo.sh FILE: runs one of scripts/demos in the first guest, with the lab tests' helpers.
set -euo pipefail
# shellcheck source=../../tests/lab/harness/helpers.sh
source "$IBRELAY_SOURCE_DIR/tests/lab/harness/helpers.sh"

export CASE_DIR=/tmp/demo
steps=0

step() { printf '\n%d. %s\n' $((++steps)) "$*"; }

indent() { sed -u 's/^./   &/'; }

# show GUEST COMMAND...: prints the command, then runs it there.
show() {
  echo "   $1\$ ${*:2}"
  on "$@" 2>&1 | indent
}

# show_start NAME GUEST COMMAND...: the same, in the background.
show_start() {
  echo "   $2\$ ${*:3} &"
  start "$1" on "${@:2}"
}

explain_failure() {
  (($1 != 0)) || return 0
  echo "The demo failed. The logs end:"
  tail -n 20 "$CASE_DIR"/*.log
}

trap 'explain_failure $?' EXIT
mkdir -p $CASE_DIR
cd $CASE_DIR
# shellcheck source=/dev/null
source "$1"
