# shellcheck shell=bash
# lab: --three --cpus client=2 --card connectx
# also: rxe
# The direct data path between stock peers, and how a relay comes to use it or not.

# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"
# shellcheck source=../lib/relay.sh
source "$SOURCE_DIR/tests/lab/lib/relay.sh"
# shellcheck source=../lib/soak.sh
source "$SOURCE_DIR/tests/lab/lib/soak.sh"
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

with_faulty_card=(env "LD_PRELOAD=$BUILD_DIR/tests/lab/bin/lose_events.so")

suite_setup() { route_tcp; }

# start_direct_relay OPTION...
start_direct_relay() {
  start_relay --data-path mlx5 "$@"
  expect_log relay 'using the direct data path' 2
}

expect_path() {
  expect_equal "$(ibrelay status --json | jq -r '[.workers[].data_path] | unique | join(" ")')" "$1"
}

exchange_checked_messages() {
  start_server server on server $back --connections 4
  start_client client on client $front --connections 4 --messages 150
  finish client
  finish server
}

# card: connectx
case_messages() {
  start_direct_relay --listen $front --to $back --window 16 --max-inline-size 200
  exchange_checked_messages
  start server on server dial_after_listen ib_send_bw -R -F -e -b -s 4096 -n 200 -p "${back#*:}"
  on server await_listener "${back#*:}"
  start client on client dial_after_listen ib_send_bw -R -F -e -b -s 4096 -n 200 -p "${front#*:}" "${front%:*}"
  finish client
  finish server
  expect_log client '^ 4096 +200 '
  expect_path mlx5
  expect_clean_end 6
}

export_disk() {
  nvme_export "$1" "$(ram_disk 64M)"
  nvme_listen 1 $server_address:4420 "$1"
}

# card: connectx
case_nvme() {
  local disk nqn=nqn.2014-08.org.example:disk
  on server export_disk $nqn
  start_direct_relay --protocol nvme-of --listen 192.0.2.1 --to $server_address --allow 192.0.2.0/24
  defer on client nvme_detach $nqn
  on client nvme_attach 192.0.2.1:4420 $nqn
  disk=$(on client nvme_namespace $nqn)
  on client verify_with_fio "$disk" 2
  on client write_pattern "$disk"
  on client expect_pattern "$disk"
  expect_no_log relay 'abnormally|rejected'
}

# card: connectx
case_tunnel() {
  start_direct_relay "${tunnel_route[@]}"
  cross tcp:18515 ib_atomic_bw -F -n 20 -e
  expect_log client '^ 8 +20 '
  start server on server tunnelled rping -s -C 10 -S 5000 -V
  await_server rdma:7174
  ping_across 10 -S 5000
  expect_carried $((2 * 10 * 5000))
}

# card: rxe
case_another_card_uses_verbs() {
  start_route --data-path mlx5
  expect_log relay 'warning: using verbs device=rxe_. detail="its driver is not mlx5"' 2
  exchange_checked_messages
  expect_path verbs
  expect_match "$(ibrelay doctor --data-path mlx5 --listen 192.0.2.1:7000 --to $back || true)" \
    'no card here is a ConnectX'
}

# card: connectx
case_a_card_that_fails_its_self_test_uses_verbs() {
  start relay "${with_faulty_card[@]}" ibrelay run --data-path mlx5 --listen $front --to $back
  await_ready relay
  expect_log relay 'using verbs .*its self-test failed in round 1, no event came' 2
  exchange_checked_messages
  expect_path verbs
}

# card: connectx
case_doctor_recommends_it() {
  expect_match "$(ibrelay doctor)" 'rxe_a: passed the self-test.*set data_path: mlx5'
}

# card: rxe
case_bench_selftest_on_another_card() {
  ibrelay bench selftest --duration 30ms | tee plain.log
  expect_log plain '^rxe_[ab]: vendor .*, firmware .*, driver .*port 1: Ethernet' 2
  expect_log plain '^With data_path: verbs \(rxe_a:1 on verbs, rxe_b:1 on verbs\)'
  expect_log plain '^With data_path: mlx5: not run'
  expect_log plain '^ +(64B|4KiB|64KiB)( +[0-9.+-]+){5,7}$' 6
  expect_log plain '^Passed'
}

# card: connectx
case_bench_selftest() {
  ibrelay bench selftest --duration 30ms --address 198.51.100.1 | tee direct.log
  expect_log direct '^With data_path: mlx5 \(rxe_b:1 on mlx5\)'
  expect_log direct '^ +(64B|4KiB|64KiB)( +[0-9.+-]+){5,7}$' 12
  expect_log direct '^Passed'

  expect_status 1 "${with_faulty_card[@]}" ibrelay bench selftest --duration 10ms --address 192.0.2.1
  expect_output 1 'not an address of an active RDMA port' ibrelay bench selftest --address 192.0.2.2
}

# card: connectx
long_case_an_interrupted_soak_reports() {
  start_soak ibrelay bench selftest --soak 1h --seed 7 --timeout 2m
  signal soak INT
  finish soak 130
  expect_log soak '^Soak with --soak 1h --seed 7 '
  expect_log soak "^verbs +tunnel$every_operation"
  expect_log soak '^Interrupted after .* Nothing had failed'
  expect_nothing_left
}
