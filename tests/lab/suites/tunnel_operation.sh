# shellcheck shell=bash
# lab: --three
# What an operator does to a tunnel, and what its users see when something is wrong.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

pingpong=(ibv_rc_pingpong -g "$gid_index" -n 10 -e -c)

suite_setup() { route_tcp; }

# A connection through rdma_cm that sends a few messages a second, and checks them.
start_steady() {
  start steady_server on server tunnelled lab_peer serve $server_address:7481 --connections 1
  await_log steady_server '^listening'
  start steady on client tunnelled lab_peer connect $server_address:7481 "${stream[@]}"
  await_traffic steady 2
}

# with_key FILE COMMAND...
with_key() { tunnel_key=$OUT/$1 "${@:2}"; }

case_nothing_crosses_without_the_library() {
  start_relay "${tunnel_route[@]}"
  start server on server "${pingpong[@]}"
  await_server tcp:18515
  expect_failure on client timeout 60 "${pingpong[@]}" $server_address
  expect_failure on client rping -c -a $server_address -C 1
  stop relay
  expect_equal "$(carried_bytes)" 0
}

case_variables_alone_are_enough_and_a_key_keeps_others_out() {
  echo 'the key of the first job' >"$OUT/first"
  printf '\xef\xbb\xbfthe key of the first job\r\n' >"$OUT/first_from_windows"
  echo 'the key of nobody at all' >"$OUT/other"
  start_relay "${tunnel_route[@]}" --key-file "$OUT/first"
  start server on server env LD_PRELOAD="$BUILD_DIR/libibrelay-preload.so" \
    IBRELAY_RELAY=198.51.100.1 IBRELAY_KEY_FILE="$OUT/first" "${pingpong[@]}"
  await_server tcp:18515
  expect_output 1 'ibrelay: no relay can be used.*not among' \
    on client with_key other tunnelled "${pingpong[@]}" $server_address
  on client with_key first_from_windows tunnelled "${pingpong[@]}" $server_address
  finish server
  expect_log relay 'connection rejected.*reason=denied'
}

case_a_server_never_sees_a_request_of_another_job() {
  ibrelay keygen "$OUT/second"
  start_relay "${tunnel_route[@]}" --key-file "$OUT/second"
  start server on server tunnelled rdma_server
  await_server rdma:7471
  # With this, the second job has a link from the server's host too, so the relay dials there.
  start bystander on server with_key second tunnelled rdma_server -p 7472
  await on server is_listening 7472
  expect_failure on client with_key second tunnelled rdma_client -s $server_address
  await_log relay 'connection rejected.*reason=backend_rejected'
  on client tunnelled rdma_client -s $server_address
  finish server
}

case_a_supplied_path_gives_way_to_the_relays() {
  start_relay "${tunnel_route[@]}"
  expect_output 0 "^the peer is $server_address:7471$" \
    on client tunnelled supplied_path $server_address
}

case_doctor_says_whether_a_relay_answers() {
  local name='GID index 1'
  ((gid_index == 1)) || name='LID [0-9]+ of one virtual'
  start_relay "${tunnel_route[@]}"
  expect_output 0 "relay 192.0.2.1:7470: answers through rxe_a:1.*$name" \
    on client ibrelay doctor --relay 192.0.2.1 --key-file "$tunnel_key"
  expect_output 1 'relay 192.0.2.1:7000: no tunnel listens there' \
    on client ibrelay doctor --relay 192.0.2.1:7000 --key-file "$tunnel_key"
}

# A messages route forwards the private data and every message, as an impostor would.
case_a_proof_that_is_passed_on_is_refused() {
  start_relay "${tunnel_route[@]}"
  start forwarder ibrelay run --listen 192.0.2.1:7480 --to 192.0.2.1:7470 --admin-socket "$PWD/other"
  await_ready forwarder
  expect_output 1 'relay 192.0.2.1:7480: .*something stands between host and relay' \
    on client ibrelay doctor --relay 192.0.2.1:7480 --key-file "$tunnel_key"
}

case_a_qp_cannot_pass_for_another() {
  local order
  start_relay "${tunnel_route[@]}"
  for order in before after; do
    expect_output 0 "the peer holds the owner's write" \
      tunnelled_on_both_fabrics impostor_qp $order "$(pid_of relay)"
  done
  expect_log relay 'connection rejected.*did not prove that it controls QP' 1
}

case_status_and_metrics_count_what_crosses() {
  start_relay "${tunnel_route[@]}" --name main --http $http
  start_steady
  # Two links, two companions, the call and its pair.
  expect_status_is '.ready and .routes[0].protocol == "tunnel" and .routes[0].connections == 6'
  expect_output 0 'main +192\.0\.2\.2:[0-9]+ +open .* [0-9]+/[1-9][0-9]* ' ibrelay status --all
  stop steady
  finish steady_server
  await status_is '.routes[0].connections == 0'
  expect_counts_of steady
  expect_carried 1
}

case_an_upgrade_keeps_old_qps_and_takes_new_ones() {
  start relay ibrelay run --supervise "${tunnel_route[@]}"
  await_ready relay
  start_steady
  # It links to the first engine, and meets its peer at the second.
  start server on server tunnelled rping -s -C 3 -V
  await_server rdma:7174
  expect_output 0 'takes all new connections' ibrelay upgrade
  ping_across 3
  await_traffic steady 2
  stop steady
  finish steady_server
  await_log relay 'engine retired'
  expect_carried 1
}

case_a_killed_relay_fails_its_qps() {
  local reads=(ib_read_bw -F -x "$gid_index" -e -s 20000 -t 1 -n 1000000)
  start_relay "${tunnel_route[@]}"
  start server on server tunnelled "${reads[@]}"
  await_server tcp:18515
  start client on client tunnelled "${reads[@]}" $server_address
  await status_is '.routes[0].from_client.confirmed > 0'
  crash relay
  finish client 1
  # 12 is IBV_WC_RETRY_EXC_ERR.
  expect_log client 'Failed status 12'
  expect_log client '^ibrelay: cannot reach .*a QP has failed because of relay 192.0.2.1'
}

case_qps_spread_over_relays_and_avoid_one_that_is_down() {
  local relay
  relays_of=([client]="192.0.2.1,192.0.2.1:7480" [server]="198.51.100.1:7480,198.51.100.1")
  start_relay "${tunnel_route[@]}" --admin-socket "$PWD/first"
  start second ibrelay run --protocol tunnel --between 198.51.100.1:7480,192.0.2.1:7480 \
    --allow 192.0.2.0/24,198.51.100.0/24 --key-file "$tunnel_key" --admin-socket "$PWD/second"
  await_ready second
  cross tcp:18515 ib_write_bw -F -x "$gid_index" -q 8 -n 10 -s 1000
  for relay in first second; do
    expect_status_is '.routes[0] | .from_client.bytes + .from_server.bytes > 0' \
      --admin-socket "$PWD/$relay"
  done
  crash second
  cross tcp:18515 ib_write_bw -F -x "$gid_index" -q 8 -n 10 -s 1000
  expect_carried $((9 * 10 * 1000))
}
