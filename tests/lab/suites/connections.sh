# shellcheck shell=bash
# Making, refusing and ending connections.
# shellcheck source=../lib/relay.sh
source "$SOURCE_DIR/tests/lab/lib/relay.sh"

case_ready_and_close_lines() {
  start_route --log-prefix east --name telemetry
  expect_log relay ' east info: ready workers=.*rxe_a:1 on CPU 0'
  expect_log relay ' east info: ready workers=.*rxe_b:1 on CPU 0'
  expect_log relay "telemetry: $front -> $back .* [0-9]+ connections fit, limited by memory_limit"
  start_server server $back --connections 1
  start_client client $front --messages 7 --replies 3 --size 100
  finish client
  finish server
  expect_clean_end 1
  local line
  line="route=telemetry client=$(log_value client ^established local) listener=$front"
  line+=" source=$(log_value server ^established peer) server=$back"
  line+=' client_messages=7 client_bytes=700 server_messages=3 server_bytes=300'
  expect_log relay "$line seconds=[0-9.]+ reason=client_disconnected"
  expect_equal "$(count_log relay '^[^ ]+ east ')" "$(count_log relay .)" "lines with the prefix"
}

# Every other case checks the private data of connect and accept.
case_rejection_keeps_its_private_data() {
  start_route
  start_server server $back --reject
  start_client client $front
  finish client 3
  expect_log client '^rejected status=28 private_data=intact'
  expect_no_log server '^corrupt'
}

case_backend_that_does_not_listen_rejects_the_client() {
  start_route
  start_client client $front
  finish client 3
  expect_log client '^rejected status=28 '
  await_log relay "connection rejected.*$back"
}

case_backend_without_a_route_rejects_the_client() {
  start_relay --listen $front --to 203.0.113.200:7472
  start_client client $front
  finish client 3
  expect_log client '^rejected status=28 '
  await_log relay 'connection rejected.*203.0.113.200'
}

case_one_device_serves_both_legs() {
  start_relay --listen $front --to 192.0.2.1:7472
  start_server server 192.0.2.1:7472 --connections 2
  lab_peer connect $front --connections 2
  finish server
  expect_clean_end 2
}

case_routes_run_in_both_directions_at_once() {
  cat >relay.yaml <<'END'
routes:
  - {listen: "192.0.2.1:7471", to: "198.51.100.1:7472"}
  - {listen: "198.51.100.1:7473", to: "192.0.2.1:7474"}
END
  start_relay --config relay.yaml
  start_server b 198.51.100.1:7472 --connections 3
  start_server a 192.0.2.1:7474 --connections 2
  start_client to_b 192.0.2.1:7471 --connections 3 --until-signal --pace 250
  start_client to_a 198.51.100.1:7473 --connections 2 --until-signal --pace 250
  await_log to_b '^all-established'
  await_log to_a '^all-established'
  await_traffic to_b
  await_traffic to_a
  stop to_b
  stop to_a
  finish a
  finish b
  expect_clean_end 5
}

case_wildcard_listener_accepts_on_both_devices() {
  start_relay --listen 0.0.0.0:7471 --to $back
  start_server server $back --connections 2
  lab_peer connect 192.0.2.1:7471
  lab_peer connect 198.51.100.1:7471
  finish server
  expect_clean_end 2
}

case_host_names() {
  printf '%s\n' '192.0.2.1 front.test' '198.51.100.1 back.test' >hosts
  echo 'hosts: files' >nsswitch.conf
  local file
  for file in hosts nsswitch.conf; do
    mount --bind $file /etc/$file
    defer umount /etc/$file
  done
  start_relay --listen front.test:7471 --to back.test:7472
  start_server server $back --connections 1
  lab_peer connect $front
  finish server
  expect_clean_end 1
}

case_peer_that_never_answers_a_disconnect() {
  start_route --close-timeout 3s
  start_server server $back
  start_client client $front --hold
  await_log client '^established'
  await has_reached server received 100
  await has_reached client received 100
  signal server STOP
  stop client
  expect_log client '^ended stream=whole .*DISCONNECTED" status=0'
  await_log relay 'connection closed'
  # The kernel itself would go on asking for more than a minute.
  await_timeout=45 await relay_has_no_connection
}

long_case_failing_backend_and_a_crowd_leave_the_rest_alone() {
  cat >relay.yaml <<END
routes:
  - {listen: "$front", to: "$back", max_connections: 16, window: 8, max_message_size: 4KiB}
  - {listen: "192.0.2.1:7473", to: "198.51.100.1:7474"}
END
  start_relay --config relay.yaml
  start_server failing $back --drop
  start_server steady 198.51.100.1:7474 --connections 1
  start_client bystander 192.0.2.1:7473 --until-signal --pace 250
  await_traffic bystander 2
  local before clients
  before=$(relay_resources)
  clients=$(short_or_long 320 3200)
  start_client crowd $front --connections "$clients" --concurrency 32 --messages 1000
  await_timeout=900 finish crowd 3
  await_traffic bystander 2
  await relay_resources_are "$before"
  stop bystander
  finish steady
  local rejected lines
  rejected=$(total_of crowd rejected)
  lines=$(count_log relay 'connection rejected')
  echo "$rejected rejections in $lines lines"
  ((lines > 0 && lines < rejected)) || fail "$rejected rejections took $lines lines"
}

# Connects without pause, then kills one peer after the other. Adds to `connected`.
churn_until_killed() {
  local victims=(client server client) first=$((RANDOM % 2))
  start_server server $back
  start_client client $front --connections 0 --concurrency 8 --messages 5
  await_log client '^established'
  pause "0.$((RANDOM % 900 + 100))"
  crash "${victims[first]}"
  crash "${victims[first + 1]}"
  connected=$((connected + $(count_log client '^established')))
}

long_case_killed_peers_leave_nothing_behind() {
  local connected=0 wanted before memory growth heap_before heap_after
  wanted=$(short_or_long 200 2000)
  mkfifo heap
  start relay env LD_PRELOAD="$BUILD_DIR/tests/lab/bin/report_heap.so" REPORT_HEAP="$PWD/heap" \
    ibrelay run --listen $front --to $back --window 8 --max-message-size 4KiB
  await_ready relay
  # The first connections open devices and grow the heap.
  start_server server $back --connections 32
  lab_peer connect $front --connections 32 --messages 5 >/dev/null
  finish server
  before=$(idle_resources)
  read -r heap_before <heap
  memory=$(status_of relay RssAnon)
  while ((connected < wanted)); do churn_until_killed; done
  await relay_resources_are "$before"
  growth=$(status_of relay RssAnon)
  growth=$((growth - memory))
  read -r heap_after <heap
  echo "$connected connections; $before; $((heap_after - heap_before)) KiB more allocated," \
    "and $growth KiB more resident"
  ((heap_after - heap_before <= 256)) || fail "the relay's heap has grown"
  # libmlx5 takes its rings from the heap, aligned to pages. That fragments the heap, and more of its
  # free space stays resident.
  [[ $(card_of port_a) == connectx ]] || ((growth <= 256)) || fail "the relay's memory has grown"
  stop relay
}
