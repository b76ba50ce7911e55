# shellcheck shell=bash
# lab: --card ib --instruction-clock=1
# also:
# Routes' shares of a full port. The instruction clock keeps rates apart from this machine's load.
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

# 90% of a degraded link's 2 Gb/s, in MB a second.
usable=225

# flood NAME PORT CONNECTIONS
flood() {
  start "$1" ibrelay bench run --relayed "$front:$2" --sleep --sizes 256KiB --measure throughput \
    --connections "$3" --window 16 --duration 1h --timeout 1h
}

# measure_rates SECONDS LABEL: sets `heavy` and `light` to each route's MB a second. Asking for the
# status takes the one CPU from the relay, so a short measurement blurs the shares.
measure_rates() {
  local before after rates
  pause 0.2
  before=$(ibrelay status --json)
  pause "$1"
  after=$(ibrelay status --json)
  rates=$(jq -rn --argjson before "$before" --argjson after "$after" '
    def growth(f): ($after | f) - ($before | f);
    [(0, 1) as $route | growth(.routes[$route].from_client.bytes) / growth(.uptime_seconds) / 1e6]
    | map(round) | join(" ")')
  read -r heavy light <<<"$rates"
  echo "$2: $heavy MB/s on the route with 1 connection, and $light on the route with 4"
}

# expect_near MEASURED EXPECTED: within a tenth.
expect_near() { ((10 * $1 >= 9 * $2 && 10 * $1 <= 11 * $2)) || fail "$1 MB/s is not near $2"; }

long_case_routes_share_a_full_port_by_weight() {
  local heavy light
  weigh() {
    configure 'spin: 0' 'x-large: &large {max_message_size: 256KiB, window: 8}' routes: \
      "- {<<: *large, name: heavy, listen: '$front:7471', to: '$back:7481', weight: $1}" \
      "- {<<: *large, name: light, listen: '$front:7472', to: '$back:7481'}"
  }
  degrade_link port_b
  start server ibrelay bench serve --listen $back:7481 --sleep
  await_ready server
  weigh off
  # A worker normally has a core of its own. Here it would wait milliseconds for the senders' resends,
  # and a full port has no room to make up for a turn that was missed.
  start relay chrt --fifo 1 ibrelay run --config relay.yaml
  await_ready relay
  flood one 7471 1
  flood four 7472 4
  await status_is 'all(.routes[]; .from_client.messages > 20)'
  measure_rates 0.2 'without weights'
  ((light > heavy && heavy + light > usable)) || fail "the floods do not fill the port"

  weigh 3
  expect_output 0 '^reloaded$' ibrelay reload
  measure_rates 2 'with weights 3 and 1'
  expect_near "$heavy" $((usable * 3 / 4))
  expect_near "$light" $((usable / 4))
  crash one
  crash four
}
