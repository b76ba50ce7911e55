# shellcheck shell=bash
# suite.sh SUITE FUNCTION...: runs cases in the first guest. tests/lab/run starts it.
set -uo pipefail

# shellcheck source=helpers.sh
source "$IBRELAY_SOURCE_DIR/tests/lab/harness/helpers.sh"

# A suite may change these.
case_timeout=$((LAB_LONG ? 1800 : 400))
suite_setup() { :; }

# shellcheck source=/dev/null
source "$1"
shift

# defer COMMAND...: runs when the case ends, however it ends, last first.
defer() { echo "${*@Q}" >>"$CASE_DIR/.deferred"; }

run_deferred() {
  local commands index status=0
  mapfile -t commands <"$CASE_DIR/.deferred"
  for ((index = ${#commands[@]} - 1; index >= 0; index--)); do
    eval "${commands[index]}" || { echo "clean-up failed: ${commands[index]}" && status=1; }
  done
  return $status
}

report_error() {
  echo "${BASH_SOURCE[1]##*/}:${BASH_LINENO[0]}: status $1 from: $BASH_COMMAND" >&2
}

# run_bounded FUNCTION: runs it in the case's folder and cgroup, and sets `status`. Calling this
# as a condition would switch errexit off in the case.
run_bounded() {
  local result
  exec {result}< <(
    (
      [[ -z ${LAB_CGROUP:-} ]] || echo $BASHPID >"$LAB_CGROUP/cgroup.procs"
      cd "$CASE_DIR" || exit
      shopt -s inherit_errexit
      set -eE
      trap 'report_error $?' ERR
      "$1"
    ) >>"$CASE_DIR/output" 2>&1
    echo $?
  )
  if ! read -r -t "$case_timeout" -u "$result" status; then
    echo "$1 did not end within $case_timeout s" >>"$CASE_DIR/output"
    status=124
  fi
  exec {result}<&-
}

# Ends whatever the case left running on this guest. A kernel fault fails the case, and so does
# anything that an emulated card forbids.
sweep_guest() {
  local cgroup=/sys/fs/cgroup/case tainted
  echo 1 >$cgroup/cgroup.kill
  await grep -q 'populated 0' $cgroup/cgroup.events
  read -r tainted </proc/sys/kernel/tainted
  ((!(tainted & 128))) || fail "the kernel of $LAB_GUEST has crashed"
  check_cards
}

show_logs() {
  local log guest
  for log in "$CASE_DIR"/*.log; do
    [[ ! -s $log ]] || { echo "--- ${log##*/}" && tail -n 30 "$log"; }
  done
  for guest in $LAB_GUESTS; do
    echo "--- kernel of $guest"
    on "$guest" dmesg --level=emerg,alert,crit,err,warn --since=-$((SECONDS + 1))sec |
      grep -v 'speed is unknown' | tail -n 10
  done
  echo "--- the case's own output"
  tail -n 60 "$CASE_DIR/output"
}

# Whether a relay's last word on one of the lab's cards is that it uses verbs.
has_fallen_back_to_verbs() {
  local device
  for device in rxe_a rxe_b; do
    grep -shE "using .* device=$device( |$)" "$CASE_DIR"/relay*.log | tail -n 1 |
      grep 'using verbs' && return
  done
}

run_case() {
  local name=${1#*case_} guest failed
  SECONDS=0
  export CASE_DIR=/tmp/cases/$name
  mkdir -p "$CASE_DIR"
  LAB_CGROUP=/sys/fs/cgroup/case run_bounded "$1"
  failed=$status
  if ((LAB_DIRECT)) && has_fallen_back_to_verbs; then failed=1; fi
  if ((failed || LAB_VERBOSE)); then show_logs >"$CASE_DIR/.report" 2>&1; fi
  if [[ -e $CASE_DIR/.deferred ]]; then
    LAB_CGROUP=/sys/fs/cgroup/case run_bounded run_deferred
    ((status == 0)) || { failed=1 && tail "$CASE_DIR/output" >>"$CASE_DIR/.report"; }
  fi
  for guest in $LAB_GUESTS; do
    on "$guest" sweep_guest >>"$CASE_DIR/.report" 2>&1 || failed=1
  done
  if ((failed || LAB_VERBOSE)); then
    mkdir -p "$OUT/$name"
    cp "$CASE_DIR"/{output,*.log} "$OUT/$name" 2>/dev/null
    cat "$CASE_DIR/.report"
  fi
  if ((failed)); then
    failures+=("$name")
    echo "FAIL $name ($SECONDS s)"
  else
    echo "ok   $name ($SECONDS s)"
  fi
}

export CASE_DIR=/tmp/cases/suite_setup
mkdir -p $CASE_DIR
for guest in $LAB_GUESTS; do on "$guest" mkdir /sys/fs/cgroup/case || exit; done
unset guest
run_bounded suite_setup
if ((status != 0)); then
  show_logs
  echo "FAIL suite_setup"
  exit 1
fi

failures=()
for function in "$@"; do run_case "$function"; done
echo "$(($# - ${#failures[@]})) of $# passed on Linux $(</proc/sys/kernel/osrelease)" \
  "${failures[@]/#/; failed: }"
((${#failures[@]} == 0))
