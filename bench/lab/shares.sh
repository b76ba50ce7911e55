# shellcheck shell=bash
# lab: --cpus 1
# How closely limits hold, and what a client with one connection gets beside a client with 64.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

# Traffic to one of the guest's addresses comes from that address, so these are two clients.
modest=$near greedy=192.0.2.11 server=$far:7700
seconds=5
declare -A keys_of=(
  [max_rate]='max_rate: 1000' [max_bandwidth]='max_bandwidth: 2MiB' [none]=''
  [capped]='max_bandwidth: 1MiB'
)

# start_sharing SETTING
start_sharing() {
  echo "routes: [{listen: '0.0.0.0:7701', to: '$server', max_message_size: 4KiB, ${keys_of[$1]}}]" \
    >relay.yaml
  start_sleeping_relay relay --config relay.yaml
}

ask_status() { ibrelay status --json --admin-socket "$CASE_DIR/relay.sock"; }

# has_sent ADDRESS COUNT
has_sent() {
  ask_status | jq -e "any(.clients[]; .address == \"$1\" and .messages_in > $2)" >/dev/null
}

# flood NAME ADDRESS CONNECTIONS: returns once its first credits are used up.
flood() {
  start "$1" ibrelay bench run --relayed "$2:7701" --sleep --sizes 1024 --measure throughput \
    --connections "$3" --window 4 --duration 1h --timeout 1h
  await has_sent "$2" $((65 * $3))
}

# sample_rates NAME: what the relay receives from each client, in messages a second.
sample_rates() {
  { ask_status && pause $seconds && ask_status; } | jq -rs --arg name "$1" \
    --arg modest $modest --arg greedy $greedy '
    def growth(f): (.[1] | f) - (.[0] | f);
    ({$modest, $greedy} | to_entries[]) as {$key, $value}
    | "\($name).\($key) \(growth([.clients[] | select(.address == $value).messages_in] | add))"
      + " \(growth(.uptime_seconds))"' >>"$OUT/samples"
}

sample_latency() {
  sample_field "$1" p99 "$(load $modest:7701 --sizes 64 --measure latency --count 200 --timeout 1h)"
}

# measure_limit SETTING SIZE: by what reaches the server.
measure_limit() {
  start_sharing "$1"
  sample_field "limited.$1" messages_per_second \
    "$(load $modest:7701 --sizes "$2" --measure throughput --duration ${seconds}s)"
  stop relay
}

# measure_crowd SETTING
measure_crowd() {
  start_sharing "$1"
  sample_latency "p99_us.$1.alone"
  flood greedy $greedy 64
  sample_latency "p99_us.$1.beside"
  flood modest $modest 1
  sample_rates "rate.$1"
  crash greedy
  crash modest
  crash relay
}

case_measure() {
  local run setting
  # In the port's own subnet it would be a secondary address, which is never a source.
  ip address add $greedy/32 dev port_a
  for ((run = 0; run < RUNS; run++)); do
    for setting in none capped; do
      start server ibrelay bench serve --listen $server --sleep
      await_ready server
      if [[ $setting == none ]]; then
        measure_limit max_rate 64
        measure_limit max_bandwidth 4096
      fi
      measure_crowd $setting
      crash server
    done
  done
}
