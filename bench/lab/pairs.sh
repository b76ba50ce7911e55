# shellcheck shell=bash
# lab: --cpus 2 --card connectx
# The memory that a relay's process holds for each idle pair of a tunnel, on the real libmlx5.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

# Both jobs have all their companions, so their difference is the further pairs alone.
few=16 many=1016

# kib_of PID FIELD: a line of the process's status.
kib_of() { awk -v field="$2:" '$1 == field { print $2 }' "/proc/$1/status"; }

# A pair that had to wait for staging has borrowed some, and returns it once it is idle.
has_no_loans() {
  ibrelay status --json --admin-socket relay.sock | jq -e '.routes[0].memory.borrowed_bytes == 0'
}

# hold_pairs COUNT DATA_PATH: on a new relay, connects that many pairs, which each carry a
# full send queue of writes both ways and then idle. It leaves the relay's KiB in `resident` and
# `pinned`, and what the relay has counted against its memory_limit in `counted`.
hold_pairs() {
  local job=(ib_write_bw -b -F -s 8 -q "$1" -n 128 --wait_destroy 3600) name status
  start_sleeping_relay relay --protocol tunnel --between "$near,$far" --data-path "$2" \
    --allow 192.0.2.0/24,198.51.100.0/24 --key-file tunnel.key
  start server ibrelay exec --relay "$far" --key-file tunnel.key -- "${job[@]}" -d rxe_b
  await is_perftest_waiting
  start client ibrelay exec --relay "$near" --key-file tunnel.key -- \
    stdbuf -oL "${job[@]}" -d rxe_a "$far"
  await_timeout=900 await_log client '^ 8 +[0-9]+ '
  await has_no_loans
  status=$(ibrelay status --json --admin-socket relay.sock)
  expect_equal "$(jq -c '[.processes[].pairs]' <<<"$status")" "[$1,$1]" 'the open pairs'
  expect_equal "$(jq -r '[.workers[].data_path] | unique[]' <<<"$status")" "$2" 'the data path'
  resident=$(kib_of "$(pid_of relay)" RssAnon) pinned=$(kib_of "$(pid_of relay)" VmPin)
  counted=$(jq '.memory.used_bytes / 1024 | floor' <<<"$status")
  for name in relay client server; do crash $name; done
}

case_measure() {
  local path resident pinned counted before
  ibrelay keygen tunnel.key
  for path in verbs mlx5; do
    hold_pairs $few $path
    before=("$resident" "$pinned" "$counted")
    hold_pairs $many $path
    sample kib.resident.$path $((resident - before[0])) $((many - few))
    sample kib.pinned.$path $((pinned - before[1])) $((many - few))
    sample kib.counted.$path $((counted - before[2])) $((many - few))
  done
}
