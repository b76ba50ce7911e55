# shellcheck shell=bash
# One route, and what the relay holds.

front=192.0.2.1:7471
if [[ $LAB_GUESTS == *server* ]]; then back=198.51.100.2:7472; else back=198.51.100.1:7472; fi

# start_route [OPTION]...
# shellcheck disable=SC2120 # options are optional
start_route() { start_relay --listen $front --to $back "$@"; }

normal_close=': connection closed( [a-z_]+=|$)'
abnormal_close=': connection closed abnormally'

# expect_clean_end COUNT: that many connections end normally, and then so does the relay.
expect_clean_end() {
  await_log relay "$normal_close" "$1"
  stop relay
  expect_equal "$(count_log relay "$normal_close")" "$1" "the number of normal closes"
  expect_no_log relay "$abnormal_close"
}

# status_of NAME FIELD: prints a number from /proc/PID/status.
status_of() {
  [[ $(<"/proc/$(pid_of "$1")/status") =~ $2:[[:space:]]+([0-9]+) ]] || fail "no $2 for $1"
  echo "${BASH_REMATCH[1]}"
}

# Prints nothing unless it can count everything. It runs in `await`, where errexit is off.
relay_resources() {
  local pid kind listing lines counts='' pinned
  pid=$(pid_of relay) || return
  for kind in cm_id qp cq mr pd; do
    listing=$(rdma resource show $kind pid "$pid") || return
    lines=()
    [[ -z $listing ]] || mapfile -t lines <<<"$listing"
    counts+="$kind=${#lines[@]} "
  done
  lines=("/proc/$pid/fd"/*)
  pinned=$(status_of relay VmPin) || return
  echo "${counts}descriptors=${#lines[@]} pinned_kib=$pinned"
}

relay_resources_are() { [[ $1 && $(relay_resources | tee -a "$CASE_DIR/resources.log") == "$1" ]]; }

relay_has_no_connection() { [[ $(relay_resources) == *' qp=0 '*' mr=0 '* ]]; }

# Prints what the relay holds once it has let go of every connection.
idle_resources() {
  await relay_has_no_connection
  relay_resources
}
