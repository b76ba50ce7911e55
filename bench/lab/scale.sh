# shellcheck shell=bash
# lab: --cpus 2
# What many connections cost, what new ones cost an established one, and what idle ones cost.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

peer_server=$far:7600 load_server=$far:7601
# The default window of 64 slots, of 64 bytes: one page for each lane.
small_slots=(--max-message-size 64) slot_bytes=8192
silent=(--messages 0 --max-size 64 --depth 2)

now_us() { echo "${EPOCHREALTIME/./}"; }

# memory_of PID: its heap, stacks and slots, in bytes. The device's queues are not anonymous.
memory_of() {
  [[ $(<"/proc/$1/smaps_rollup") =~ Anonymous:\ *([0-9]+) ]]
  echo $((BASH_REMATCH[1] * 1024))
}

# hold NAME ADDRESS:PORT COUNT: opens silent connections, and keeps them open.
hold() {
  start_client "$1" "$2" --connections "$3" --hold "${silent[@]}"
  await_log "$1" '^all-established'
}

# measure_growth COUNT: on a new relay, whose first connection has paid the costs that come once.
measure_growth() {
  local relay memory cpu_us started client
  start_sleeping_relay growing --listen $near:7602 --to $peer_server "${small_slots[@]}" \
    --keepalive off
  relay=$(pid_of growing)
  hold first $near:7602 1
  memory=$(memory_of "$relay") cpu_us=$(cpu_us_of "$relay") started=$(now_us)
  exec {client}< <(exec lab_peer connect $near:7602 --connections "$1" --hold "${silent[@]}")
  grep -q '^all-established' <&"$client" || fail "not all of $1 connections came up"
  sample "set_up_ms.$1" $(($(now_us) - started)) $(($1 * 1000))
  sample "set_up_cpu_ms.$1" $(($(cpu_us_of "$relay") - cpu_us)) $(($1 * 1000))
  sample "own_kib.$1" $(($(memory_of "$relay") - memory - $1 * slot_bytes)) $(($1 * 1024))
  # Its clients end with their connections.
  stop growing
  cat <&"$client" >/dev/null
  exec {client}<&-
  finish first any
}

# measure_round_trips NAME: of an established connection through the shared relay.
measure_round_trips() {
  local json key
  json=$(load $near:7604 --sizes 64 --measure latency --duration "$((4 * MILLISECONDS))ms")
  for key in p50 p99 max; do sample_field "round_trip_us.$1.$key" $key "$json"; done
}

# measure_beside_connects NAME ADDRESS:PORT
measure_beside_connects() {
  local started
  start_client connects "$2" --connections 0 --concurrency 1 "${silent[@]}"
  await_log connects '^established'
  started=$(now_us)
  measure_round_trips "$1"
  stop connects
  sample "connects_per_second.$1" "$(total_of connects established)000000" $(($(now_us) - started))
}

case_measure() {
  local run count idle cpu_us started
  start_server peers $peer_server --buffer-size 64 --depth 2
  start load ibrelay bench serve --listen $load_server --sleep
  await_ready load
  cat >shared.yaml <<YAML
routes:
  - {listen: "$near:7603", to: "$peer_server"}
  - {listen: "$near:7604", to: "$load_server"}
YAML
  start_sleeping_relay shared --config shared.yaml
  # This one has the default spin and keepalive, and idles through everything else.
  start idle ibrelay run --listen $near:7605 --to $peer_server "${small_slots[@]}"
  await_ready idle
  hold idlers $near:7605 100
  idle=$(pid_of idle)

  for ((run = 0; run < RUNS; run++)); do
    cpu_us=$(cpu_us_of "$idle") started=$(now_us)
    for count in 10 100 1000; do measure_growth $count; done
    measure_round_trips alone
    measure_beside_connects direct $peer_server
    measure_beside_connects relayed $near:7603
    # Long enough to include a round of keepalive probes.
    while (($(now_us) - started < 10000000)); do pause 0.5; done
    sample idle_percent $((100 * ($(cpu_us_of "$idle") - cpu_us))) $(($(now_us) - started))
  done
}
