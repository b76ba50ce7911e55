# shellcheck shell=bash
# lab: --guest relay=a:192.0.2.1,b:198.51.100.1,c:10.1.0.1,d:10.2.0.1
# lab: --guest peers=a:192.0.2.2,b:198.51.100.2,c:10.1.0.2 --package prometheus
# also:
# The shipped dashboard and alert rules, in a real Prometheus that scrapes busy relays. The rules
# are loaded unchanged, so the faults run side by side, each on a route or a relay of its own.
# Every alert needs a function here that is named fault_ALERT.

# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"
# shellcheck source=../lib/prometheus.sh
source "$SOURCE_DIR/tests/lab/lib/prometheus.sh"

# shellcheck disable=SC2034 # the harness reads it
declare case_timeout=3000
rule_file=$SOURCE_DIR/config/prometheus-alerts.yml
dashboard=$SOURCE_DIR/config/grafana-dashboard.json
back=198.51.100.2 nqn=nqn.2014-08.org.example:disk
# The servers on these ports are the one that lasts, the one that stops, and two that stall.
lasting=$back:7481 stopping=$back:7482 stalling=$back:7483 crashing=$back:7484
declare -A http_of=([main]=$http [killed]=127.0.0.1:9472 [frozen]=127.0.0.1:9473
  [small]=127.0.0.1:9474 [locked]=127.0.0.1:9475)

# The relays

# A busy emulated guest can take longer than the usual 2 s to answer a check.
checked='check: {interval: 10s, fall: 2}'
allowed='allow: [192.0.2.0/24]'

configure_main_relay() {
  local pair="[{name: one, address: '$lasting'}, {name: two, address: '$stopping'}]"
  configure "http: $http" 'client_metrics: 10' 'spin: 0' routes: \
    "$(route stream 7401 "'$lasting'")" \
    "$(route pair 7402 "$pair" "$checked")" \
    "$(route alone 7403 "'$stopping'" "$checked")" \
    "$(route half-drained 7404 "$pair" "$checked")" \
    "$(route drained 7405 "'$back:7499'" "$checked")" \
    "$(route full 7406 "'$lasting'" 'max_connections: 1')" \
    "$(route once-full 7407 "'$lasting'" 'max_connections: 1')" \
    "$(route stalled 7408 "'$stalling'" 'rnr_delay: 600ms')" \
    "$(route cut-short 7409 "'$crashing'" 'rnr_delay: 600ms')" \
    "$(route lossy 7410 10.1.0.2:7481)" \
    "- {name: moved, listen: '192.0.2.9:7411', to: '$lasting'}" \
    "- {name: unplugged, listen: '10.2.0.1:7412', to: '$lasting'}" \
    "- {name: disks, protocol: nvme-of, listen: $front, to: $back, $allowed, $checked," \
    '   max_rate: 10}' \
    "- {name: tcp, protocol: tcp, listen: '$front:7413', to: '$back:7413', $allowed}" \
    "- {name: flows, protocol: datagrams, listen: '$front:7414', to: '$back:7414'}" \
    "- {name: tunnel, protocol: tunnel, between: [$front, 198.51.100.1]," \
    "   allow: [192.0.2.0/24, 198.51.100.0/24], key_file: $PWD/tunnel.key}" \
    "$(bridge bridge 239.1.1.1)" "$(bridge drained-bridge 239.1.1.2)" "$@"
}

bridge() {
  echo "- {name: $1, protocol: datagrams, listen: $2, listen_source: $front, to: $2," \
    'source: 198.51.100.1}'
}

# start_spare NAME PORT COMMAND...: COMMAND is an `ibrelay run`, which gets one route.
start_spare() {
  start "$1" "${@:3}" --listen "$front:$2" --to $lasting --http "${http_of[$1]}" --spin 0 \
    --max-message-size 4k --min-window 64 --admin-socket "/tmp/$1.sock"
  await_ready "$1"
}

serve_disk() {
  nvme_export $nqn "$(ram_disk 16M)"
  nvme_listen 1 $back:4420 $nqn
}

start_relays() {
  on peers serve_disk
  start_server lasting on peers 0.0.0.0:7481
  start_server stopping on peers $stopping
  start_server stalling on peers $stalling --stall 1 --rnr-timer 0
  start_server crashing on peers $crashing --stall 1 --rnr-timer 0
  ip address add 192.0.2.9/24 dev port_a
  ibrelay keygen tunnel.key
  configure_main_relay
  start_relay --supervise --config relay.yaml
  start_spare killed 7421 ibrelay run
  start_spare frozen 7422 ibrelay run --supervise
  start_spare small 7423 ibrelay run --memory-limit 8MiB
  start_spare locked 7424 as_user prlimit --memlock=$((16 << 20)) ibrelay run
}

# hold NAME PORT [OPTION]...: a client that stays connected.
hold() {
  start_client "$1" on peers "$front:$2" --hold --messages 1 "${@:3}"
  await_log "$1" '^all-established'
}

# turn_one_away PORT: on a route that takes one connection.
turn_one_away() {
  hold "holder-$1" "$1"
  expect_status 3 on peers visit "$1"
}

# Ordinary work, none of which may raise an alert

drain_for_maintenance() {
  ibrelay drain --route drained
  ibrelay drain --route drained-bridge --deadline 0s --wait
  ibrelay drain --route half-drained --backend one
}

# The client's traffic moves from the old engine to the new, and then the old engine ends.
upgrade_under_traffic() {
  start_client before on peers $front:7401 "${stream[@]}"
  await_scrapes 2
  ibrelay upgrade
  start_client after on peers $front:7401 "${stream[@]}"
  await_scrapes 2
  stop before
  await_log relay 'engine retired'
}

use_disk() {
  local disk
  nvme_attach $front:4420 $nqn
  disk=$(nvme_namespace $nqn)
  echo attached
  exec fio --name=load --filename="$disk" --direct=1 --ioengine=libaio --iodepth=4 --rw=randrw \
    --thread --time_based --runtime=1h
}

fail_a_command() { check_failing_command "$(nvme_namespace $nqn)"; }

expect_no_counter_fell() {
  local fallen
  fallen=$(ask query 'query={__name__=~"ibrelay_.*_total", instance="main"}[1h]' |
    jq -ce '.result | select(length > 0) |
      map(select([.values[][1] | tonumber] | . != sort).metric)')
  expect_equal "$fallen" '[]' "the list of counters that fell"
}

# The dashboard

# panel_queries INSTANCE ROUTE: prints each query and its legend, on a line each, with the variables
# filled in as Grafana would for that selection.
panel_queries() {
  jq -re --arg instance "$1" --arg route "$2" --arg interval $((4 * scrape_seconds))s '
    .. | objects | select(has("expr")) |
    (.expr | gsub("\\$instance"; $instance) | gsub("\\$route"; $route) |
      gsub("\\$__rate_interval"; $interval)), .legendFormat' "$dashboard"
}

# expect_panels_to_show CONDITION INSTANCE ROUTE: each query has had a value that meets the jq
# condition, and its legend tells its series apart.
expect_panels_to_show() {
  local queries query legend
  queries=$(panel_queries "$2" "$3")
  while read -r query && read -r legend; do
    ask query_range "query=$query" "start=$began" "end=$EPOCHSECONDS" step=$scrape_seconds >panel.json
    jq -e "any(.result[].values[][1]; test(\"^[0-9]\") and tonumber $1)" panel.json >/dev/null ||
      fail "no value is $1 in $query: $(<panel.json)"
    jq -e --arg legend "$legend" '[$legend | scan("{{(\\w+)}}")[]] as $names |
      [.result[].metric | [.[$names[]]]] | all(.[][]; . != null) and length == (unique | length)' \
      panel.json >/dev/null || fail "the legend '$legend' does not fit $(<panel.json)"
  done <<<"$queries"
}

expect_variables_to_offer_choices() {
  local queries query
  queries=$(jq -re '.templating.list[] | select(.type == "query").query' "$dashboard")
  while read -r query; do
    expect_match "$query" '^label_values\((.+), (.+)\)$'
    ask "label/${BASH_REMATCH[2]}/values" "match[]=${BASH_REMATCH[1]}" | jq -e 'length > 1'
  done <<<"$queries"
}

# The faults

# raises ALERT LABELS: says that the fault which follows must make that alert fire.
raises() {
  local selector="ALERTS{alertname=\"$1\", $2}"
  expect_no_series "last_over_time(${selector}[1h])" "$1 came before its fault"
  expected+=("$selector")
}

fault_IbrelayDown() {
  raises IbrelayDown 'instance="killed"'
  crash killed
}

fault_IbrelayEngineNotResponding() {
  local engine
  raises IbrelayEngineNotResponding 'instance="frozen"'
  engine=$(ibrelay status --json --admin-socket /tmp/frozen.sock | jq -e '.engines[0].pid')
  kill -STOP "$engine"
}

fault_IbrelayRouteNotListening() {
  raises IbrelayRouteNotListening 'route="moved"'
  ip address delete 192.0.2.9/24 dev port_a
}

fault_IbrelayPortDown() {
  raises IbrelayPortDown 'device="rxe_d"'
  raises IbrelayNoBackend 'route="unplugged"'
  set_link port_d down
}

fault_IbrelayBackendDown() {
  raises IbrelayBackendDown 'route="pair", backend="two"'
  raises IbrelayBackendDown 'route="half-drained", backend="two"'
  raises IbrelayBackendDown 'route="alone"'
  raises IbrelayNoBackend 'route="half-drained"'
  raises IbrelayNoBackend 'route="alone"'
  crash stopping
}

# No connect to these backends ever fails, because no client comes and nothing checks them.
fault_IbrelayNoBackend() {
  raises IbrelayNoBackend 'route="misspelt"'
  raises IbrelayNoBackend 'route="unreachable"'
  configure_main_relay "$(route misspelt 7415 server.invalid:7481)" \
    "$(route unreachable 7416 198.51.100.99:7481)"
  ibrelay reload
}

# flood NAME PORT: sends to a server that takes nothing, until the relay has no credit left.
# One packet waits at a time, since Soft-RoCE counts those behind an RNR NAK as out of sequence.
flood() {
  start_client "$1-sender" on peers "$front:$2" --messages 1000 --replies 0 --depth 1 --size 64
  await status_is ".routes[] | select(.name == \"$1\").from_client.blocked == 1"
}

fault_IbrelayMessagesLost() {
  raises IbrelayMessagesLost 'route="cut-short", from="client"'
  flood cut-short 7409
  crash crashing
}

fault_IbrelayReceiverStalled() {
  raises IbrelayReceiverStalled 'route="stalled", from="client"'
  flood stalled 7408
}

fault_IbrelayOutOfRoom() {
  raises IbrelayOutOfRoom 'route="full", reason="max_connections"'
  turn_one_away 7406
}

# fill NAME PORT: with as many connections as fit.
fill() {
  local capacity
  capacity=$(curl --silent --noproxy '*' "http://${http_of[$1]}/status.json" |
    jq -e '.routes[0].capacity')
  hold "$1-clients" "$2" --connections "$capacity"
}

fault_IbrelayMemoryNearlyFull() {
  raises IbrelayMemoryNearlyFull 'instance="small"'
  fill small 7423
  raises IbrelayMemoryNearlyFull 'instance="locked"'
  fill locked 7424
}

fault_IbrelayPortErrors() {
  raises IbrelayPortErrors 'device="rxe_c"'
  start_client lossy on peers $front:7410 --connections 4 --until-signal --pace 100 --size 64
  await_log lossy '^all-established'
  on peers impair port_c loss 15%
}

# The alerts that wait longest come first.
shipped_alerts() {
  ask rules type=alert | jq -re '[.groups[].rules[]] | sort_by(-.duration)[].name'
}

cause_every_fault() {
  local alerts alert before
  alerts=$(shipped_alerts)
  for alert in $alerts; do
    declare -F "fault_$alert" >/dev/null || fail "no fault proves $alert; add fault_$alert"
    before=${#expected[@]}
    "fault_$alert"
    expect_match "${expected[*]:before}" "alertname=\"$alert\""
  done
}

# fired SELECTOR: prints a query for the alerts of that selector that have fired at any time.
fired() { echo "last_over_time(${1%\}}, alertstate=\"firing\"}[1h])"; }

expect_only_those_alerts_to_fire() {
  local selector others wait
  wait=$(ask rules | jq -e '[.groups[].rules[].duration] | max + 420')
  others=$(fired 'ALERTS{alertname!=""}')
  for selector in "${expected[@]}"; do
    await_series "$wait" "$(fired "$selector")"
    others+=" unless $(fired "$selector")"
  done
  expect_no_series "$others" "alerts fired without their fault"
}

# Prometheus fills in a label that does not exist with nothing, which leaves a gap in the summary.
expect_whole_summaries() {
  local flawed
  flawed=$(ask rules | jq -ce '[.groups[].rules[] | (select(.health != "ok").lastError),
    (.alerts[].annotations.summary | select(test("^ |  | $| [;:]|: ?$|[<{]")))]')
  expect_equal "$flawed" '[]' "the list of failed rules and flawed summaries"
}

long_case_every_panel_has_data_and_every_alert_fires_for_its_fault() {
  local name targets=() expected=() began
  for name in "${!http_of[@]}"; do targets+=("$name=${http_of[$name]}"); done
  start_relays
  drain_for_maintenance
  # Prometheus must not take a rejection from before its time for a new one.
  turn_one_away 7407
  stop holder-7407
  began=$EPOCHSECONDS
  start_prometheus "$rule_file" "${targets[@]}"
  defer series_of 'last_over_time(ALERTS[1h])'
  upgrade_under_traffic
  defer on peers nvme disconnect-all
  start disk on peers use_disk
  await_log disk '^attached'
  await_scrapes 2
  on peers fail_a_command
  await_scrapes 2

  expect_no_counter_fell
  expect_variables_to_offer_choices
  expect_panels_to_show '>= 0' main disks
  expect_no_series 'last_over_time(ALERTS[1h])' "healthy relays raised alerts"

  cause_every_fault
  await_scrapes 3
  expect_whole_summaries
  expect_only_those_alerts_to_fire
  expect_whole_summaries
  expect_panels_to_show '> 0' '.*' '.*'
}
