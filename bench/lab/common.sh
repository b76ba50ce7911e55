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

is_perftest_waiting() { [[ $(ss -Hltn sport 18515) ]]; }

# sample_field NAME KEY JSON
sample_field() {
  [[ $3 =~ \"$2\":\ *([0-9.e+]+) ]] || fail "no $2 in: $3"
  sample "$1" "${BASH_REMATCH[1]}"
}

# load ADDRESS:PORT OPTION...: one measurement, as JSON.
load() { ibrelay bench run --relayed "$1" --sleep --json "${@:2}"; }

# cpu_us_of PID [PATTERN]: the CPU time of all its threads, or of those whose names match.
cpu_us_of() {
  local thread nanoseconds _ sum=0
  for thread in /proc/"$1"/task/*; do
    [[ $(<"$thread/comm") =~ ${2:-.} ]] || continue
    read -r nanoseconds _ <"$thread/schedstat"
    sum=$((sum + nanoseconds))
  done
  echo $((sum / 1000))
}

# stream_rate ADDRESS:PORT SERVER_PORT SIZE COUNT: leaves in `rate` the millions of messages a second
# that ib_send_bw sends to that address.
stream_rate() {
  local row test=(dial_after_listen ib_send_bw -R -F -e -s "$3" -n "$4")
  start server "${test[@]}" -d rxe_b -p "$2"
  await_listener "$2"
  read -ra row < <("${test[@]}" -p "${1#*:}" "${1%:*}" | grep -E '^ [0-9]+ +[0-9]+ ')
  finish server
  rate=${row[4]}
}
