# shellcheck shell=bash
# lab: --cpus 1
# Throughput and latency of one connection: direct, through ibrelay and through the two baselines.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

declare -A address_of=(
  [direct]=$far:7500 [ibrelay]=$near:7501 [textbook]=$near:7502 [copying]=$near:7503
)

# work_of CONTENDER: prints the doorbells it has rung and the completions it has polled, so far.
work_of() {
  local status doorbells=0 completions=0 line
  if [[ $1 == ibrelay ]]; then
    status=$(ibrelay status --json --admin-socket "$CASE_DIR/ibrelay.sock")
    doorbells=$(sum_of send_posts "$status")
    completions=$(sum_of completions "$status")
  else
    while read -r line; do
      [[ $line =~ doorbells=([0-9]+)\ completions=([0-9]+) ]] || continue
      doorbells=$((doorbells + BASH_REMATCH[1])) completions=$((completions + BASH_REMATCH[2]))
    done <"$CASE_DIR/$1.log"
  fi
  echo "$doorbells $completions"
}

# measure CONTENDER SIZE throughput|latency: leaves the result in `json`, once the relay is done.
measure() {
  json=$(load "${address_of[$1]}" --sizes "$2" --measure "$3" --duration "${MILLISECONDS}ms")
  [[ $1 != direct ]] || return 0
  carried[$1]=$((${carried[$1]:-0} + 1))
  await_log "$1" ' closed' "${carried[$1]}"
}

# take_turn CONTENDER SIZE
take_turn() {
  local json before after messages
  [[ $1 == direct ]] || before=$(work_of "$1")
  measure "$1" "$2" throughput
  sample_field "messages_per_second.$2.$1" messages_per_second "$json"
  if [[ $1 != direct ]]; then
    after=$(work_of "$1")
    # The load generator adds five messages of its own to each connection.
    messages=$(($(sum_of messages_to_server "$json") + 5))
    sample "doorbells.$2.$1" $((${after% *} - ${before% *})) $messages
    sample "completions.$2.$1" $((${after#* } - ${before#* })) $messages
  fi
  measure "$1" "$2" latency
  sample_field "round_trip_us.$2.$1" p50 "$json"
}

case_measure() {
  local run size contender json
  local -A carried=()
  start server ibrelay bench serve --listen "${address_of[direct]}" --sleep
  start textbook textbook_relay "${address_of[textbook]}" "${address_of[direct]}"
  start copying textbook_relay "${address_of[copying]}" "${address_of[direct]}" --copy
  start_sleeping_relay ibrelay --listen "${address_of[ibrelay]}" --to "${address_of[direct]}"
  for contender in server textbook copying; do await_ready $contender; done

  # The emulator translates code when it first runs.
  for contender in direct ibrelay textbook copying; do measure $contender 4096 throughput; done
  for ((run = 0; run < RUNS; run++)); do
    for size in 64 4096 65536; do
      for contender in direct ibrelay textbook copying; do take_turn $contender $size; done
    done
  done
}
