# shellcheck shell=bash
# lab: --cpus 1
# Throughput and latency of one connection: direct, through ibrelay and through the two baselines.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

declare -A address_of=(
  [direct]=$far:7500 [ibrelay]=$near:7501 [textbook]=$near:7502 [copying]=$near:7503
)

# measure CONTENDER SIZE throughput|latency: leaves the result in `json`.
measure() {
  json=$(load "${address_of[$1]}" --sizes "$2" --measure "$3" --duration "${MILLISECONDS}ms")
}

# stream CONTENDER SIZE: runs ib_send_bw, whose server stands in for the load generator's.
stream() {
  local rate
  stream_rate "${address_of[$1]}" "${address_of[direct]#*:}" "$2" $(($2 > 4096 ? 200 : 2000))
  sample "ib_send_bw.$2.$1" "$rate" 0.000001
}

case_measure() {
  local run size contender json
  start server ibrelay bench serve --listen "${address_of[direct]}" --sleep
  start textbook textbook_relay "${address_of[textbook]}" "${address_of[direct]}"
  start copying textbook_relay "${address_of[copying]}" "${address_of[direct]}" --copy
  start_sleeping_relay ibrelay --listen "${address_of[ibrelay]}" --to "${address_of[direct]}"
  for contender in server textbook copying; do await_ready $contender; done

  # The emulator translates code when it first runs.
  for contender in direct ibrelay textbook copying; do measure $contender 4096 throughput; done
  for ((run = 0; run < RUNS; run++)); do
    for size in 64 4096 65536; do
      for contender in direct ibrelay textbook copying; do
        measure $contender $size throughput
        sample_field "messages_per_second.$size.$contender" messages_per_second "$json"
        measure $contender $size latency
        sample_field "round_trip_us.$size.$contender" p50 "$json"
      done
    done
  done
  stop server
  for ((run = 0; run < RUNS; run++)); do
    for size in 64 4096 65536; do
      for contender in ibrelay textbook copying; do stream $contender $size; done
    done
  done
}
