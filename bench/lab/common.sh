# shellcheck shell=bash
# What the lab's sections share. Each is a suite for tests/lab/harness, given $RUNS and $MILLISECONDS.

# shellcheck disable=SC2034 # the harness and the sections read them
case_timeout=86400 near=192.0.2.1 far=198.51.100.1
PATH=$BUILD_DIR/bench:$PATH

suite_setup() {
  local mode='emulated CPU'
  [[ $LAB_USES_KVM == false ]] || mode='CPU under KVM'
  echo "Linux $(uname -r), $(nproc) × $mode" >"$OUT/guest"
}

# sample NAME VALUE [DIVISOR]
sample() { echo "$*" >>"$OUT/samples"; }

# start_sleeping_relay NAME ARGUMENT...: here, a relay that spun would take its peers' CPU.
start_sleeping_relay() {
  start "$1" ibrelay run --spin 0 --admin-socket "$CASE_DIR/$1.sock" "${@:2}"
  await_ready "$1"
}

# sample_field NAME KEY JSON
sample_field() {
  [[ $3 =~ \"$2\":\ *([0-9.e+]+) ]] || fail "no $2 in: $3"
  sample "$1" "${BASH_REMATCH[1]}"
}

# load ADDRESS:PORT OPTION...: one measurement, as JSON.
load() { ibrelay bench run --relayed "$1" --sleep --json "${@:2}"; }
