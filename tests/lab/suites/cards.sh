# shellcheck shell=bash
# lab: --guest client=a:192.0.2.1,b:198.51.100.1,c:198.18.0.1 --card a=connectx --card b=ib
# lab: --guest server=a:192.0.2.2,b:198.51.100.2,c:198.18.0.2 --card c=rxe
# also:
# The emulated cards can be trusted: they agree with the model, they notice a broken rule, and stock
# programs pass between two guests with no relay.

# on_both_cards FUNCTION: runs it for each InfiniBand wire, with `port`, `device` and `server` set.
on_both_cards() {
  port=port_a device=rxe_a server=192.0.2.2
  "$@"
  port=port_b device=rxe_b server=198.51.100.2
  "$@"
}

# start_stock_server tcp:PORT|rdma:PORT COMMAND...
start_stock_server() {
  start server on server "${@:2}"
  if [[ $1 == tcp:* ]]; then
    on server await listens_on_tcp "${1#*:}"
  else
    on server await_listener "${1#*:}"
  fi
}

# run_client COMMAND...: it and its server must both succeed.
run_client() {
  start client "$@"
  finish client
  finish server
}

# run_pair tcp:PORT|rdma:PORT COMMAND...: runs a server, and the same command with its address.
run_pair() {
  start_stock_server "$@"
  run_client "${@:2}" "$server"
}

case_connectx_agrees_with_the_model() { "$BUILD_DIR/tests/model/verbs_cases"; }

long_case_ib_agrees_with_the_model() {
  VERBS_CASES_ADDRESS=198.51.100.1 "$BUILD_DIR/tests/model/verbs_cases"
}

# play_random_rounds DEVICE plain|extended: leaves what both ends saw in the file DEVICE.
play_random_rounds() {
  start server on server random_verbs "$1" "$2" 64
  on server await listens_on_tcp 18600
  on server await listens_on_tcp 18601
  await_timeout=1500 run_client random_verbs "$1" "$2" 64 192.0.2.2
  expect_log client '^seed ' 64
  # Soft-RoCE has statuses of its own for a wrong local key and for a message that is too long.
  sed -E -e 's/local (protection|QP operation|length) error/Work Request Flushed Error/' \
    -e 's/remote operation error/remote invalid request error/' {client,server}.log >"$1"
}

long_case_random_operations_give_what_soft_roce_gives() {
  play_random_rounds rxe_c plain
  play_random_rounds rxe_b plain
  play_random_rounds rxe_a extended
  diff -u rxe_c rxe_b
  diff -u rxe_c rxe_a
}

case_a_malformed_request_is_a_violation() {
  local act
  local -A faults=([wrong-index]='its index is not its position' [too-short]='no remote address'
    [wrong-opcode]='its opcode is not supported' [too-long]='runs past the doorbell record')
  expect_equal "$(card_rules rxe_a write)" 'status: success'
  check_cards
  for act in "${!faults[@]}"; do
    expect_match "$(card_rules rxe_a "$act")" 'status: local QP operation error$'
    expect_match "$(take_violations)" "^rxe_a: QP [0-9]+ has a malformed .*${faults[$act]}"
  done
}

has_violations() { (($(grep -c . /sys/module/soft_ib/parameters/violations) >= $1)); }

# violate ACT COUNT: prints the violations of an act that the card takes time to notice.
violate() {
  start rules card_rules rxe_a "$1"
  await has_violations "$2"
  crash rules
  take_violations
}

overrun_cq() {
  expect_equal "$(card_rules "$device" overrun-cq)" 'event: CQ error'
  expect_match "$(take_violations)" "^$device: QP [0-9]+ overran a CQ of 3 entries$"
}

case_an_overrun_is_a_violation() {
  on_both_cards overrun_cq
  expect_match "$(violate overrun-sends 1)" 'overran its send queue of 32 blocks$'
  expect_match "$(violate overrun-receives 1)" '9 receives overran a queue of 8$'
}

case_a_record_without_its_doorbell_is_a_violation() {
  local violations
  violations=$(violate omit-doorbells 2)
  expect_match "$violations" 'QP [0-9]+ has a doorbell record without its doorbell'
  expect_match "$violations" 'a CQ has an arming record without its doorbell'
}

long_case_a_program_that_is_held_up_before_its_doorbell_is_not_blamed() {
  start program card_rules rxe_a stop-before-doorbells
  await pgrep --runstates T card_rules
  pause 8
  check_cards
  signal program CONT
  await has_violations 2
  take_violations
}

case_a_violation_fails_its_case() {
  on server card_rules rxe_a wrong-index
  expect_failure on server check_cards
  on server check_cards
}

case_connectx_has_the_ways_of_mlx5() {
  expect_equal "$(card_rules rxe_a query-rights)" \
    $'may be read: false, depth: 1\nmay be read: true, depth: 4'
  expect_equal "$(card_rules rxe_a small-receive)" \
    $'32 bytes: - before the poll, x after\n33 bytes: x before the poll, x after'
  expect_equal "$(card_rules rxe_a resize-cq)" 'received: 0 1 2 3 4 5 6 7'
}

case_the_library_does_xrc() {
  start creator on server xrc_peer create rxe_a /tmp/xrc-domain
  start opener on server xrc_peer open rxe_a /tmp/xrc-domain
  on server await listens_on_tcp 18700
  on server await listens_on_tcp 18701
  xrc_peer send rxe_a 192.0.2.2
  finish creator
  finish opener
  expect_equal "$(<creator.log)" 'success: 5000 bytes, 5000 of them a'
  expect_equal "$(<opener.log)" \
    $'success: 5000 bytes, 5000 of them b\nsuccess: 5000 bytes, 5000 of them c'
}

# pingpong KIND OPTION...
pingpong() {
  run_pair tcp:18515 "ibv_$1_pingpong" -d "$device" -n 20 -e "${@:2}"
  expect_log client '^20 iters'
  expect_no_log server 'invalid data'
}

pingpongs() {
  pingpong rc -c -s 20000
  pingpong rc -c -g 0
  pingpong uc -c -s 20000
  pingpong ud -c -s 2048
  pingpong ud -c -s 2048 -g 0
  pingpong srq -c -q 20 -r 40
}

long_case_pingpongs() {
  on_both_cards pingpongs
  device=rxe_a server=192.0.2.2
  pingpong rc -c -N
  run_pair tcp:18515 ibv_xsrq_pingpong -d $device -n 20 -e
  expect_log client 'success'
}

# perftest PROGRAM OPTION...
perftest() {
  run_pair tcp:18515 "$@" -d "$device" -F -n 50
  expect_log client '^ [0-9]+ +[0-9]+ +[0-9.]+ +[0-9.]+ '
}

perftests() {
  local program
  for program in ib_{send,write,read}_{bw,lat}; do perftest "$program" -s 100000; done
  perftest ib_atomic_bw -A CMP_AND_SWAP
  perftest ib_atomic_lat
  perftest ib_send_bw -e -b -s 200 -I 200
  perftest ib_send_bw -e -c UD -s 4096
  # After an event, perftest polls for 16 completions and then waits again. Each QP gives one.
  perftest ib_send_bw -e --use-srq -q 16 -s 4096
  perftest ib_write_bw -c UC -s 20000
  start_stock_server rdma:18515 dial_after_listen ib_write_bw -R -d "$device" -F -n 50
  run_client dial_after_listen ib_write_bw -R -d "$device" -F -n 50 "$server"
  expect_log client '^ 65536 +50 '
}

long_case_perftest() {
  on_both_cards perftests
  device=rxe_a server=192.0.2.2
  perftest ib_write_bw -c XRC
  perftest ib_read_bw -c XRC
  run_pair tcp:18515 ib_write_bw -d $device -F -n 5000 -t 5000 -s 64
  expect_log client '^ 64 +5000 '
}

rdma_cm_programs() {
  start_stock_server rdma:7471 rdma_server
  run_client rdma_client -s "$server"
  expect_log client 'end 0$'

  # rping's exit status says nothing, since it may close its event channel under its own thread.
  start_stock_server rdma:7174 rping -s -C 10 -S 5000 -V
  start client rping -c -a "$server" -C 10 -S 5000 -V -v
  finish client any
  finish server any
  expect_log client '^ping data: rdma-ping-' 10
  expect_no_log client mismatch

  start_stock_server rdma:7471 ucmatose -c 8
  run_client ucmatose -c 8 -s "$server"
  expect_log client '^test complete'
  start_stock_server rdma:7174 udaddy
  run_client udaddy -s "$server"
  expect_log client '^test complete'
  start_stock_server rdma:7471 rstream -I 5 -C 4 -S 30000 -T v -T b
  run_client rstream -I 5 -C 4 -S 30000 -T v -T b -s "$server"
  expect_log client '^custom '
}

long_case_rdma_cm_programs() { on_both_cards rdma_cm_programs; }

# The subnet manager answers a join before it has told the switch, which until then drops what the
# group is sent.
multicast_arrives() {
  mckey -m 239.1.1.1 -b "${server%2}1" -s || fail "mckey could not send"
  pause 1
  has_ended server
}

multicast() {
  start server on server stdbuf -oL mckey -m 239.1.1.1 -b "$server"
  await_log server '^receiving data transfers'
  await multicast_arrives
  finish server
  expect_log server '^test complete'
}

long_case_multicast() { on_both_cards multicast; }

# ucx TRANSPORTS TEST SIZE
ucx() {
  run_pair tcp:13337 env UCX_TLS="$1" UCX_NET_DEVICES="$device":1 ucx_perftest -t "$2" -s "$3" -n 20 -w 2
  expect_log client '^Final: +20 '
}

libraries() {
  ucx rc_verbs,ud_verbs ucp_get 65536
  ucx rc_verbs,ud_verbs tag_bw 1048576
  ucx ud_verbs tag_bw 20000
  run_pair tcp:47592 fi_pingpong -p verbs -d "$device" -e msg -I 10 -S 4096 -c
  expect_log client '^4k +10 +=10 '
  start_stock_server tcp:19765 qperf
  # With rdma_cm, qperf's server gives out its port before it listens, and a client can be refused.
  start client qperf "$server" -i "$device":1 -t 1 -m 10000 -to 60 \
    rc_bw rc_rdma_write_bw rc_rdma_read_lat quit
  finish client
  finish server any
  expect_log client '^ +(bw|latency) += ' 3
}

long_case_libraries() { on_both_cards libraries; }

# These transports write the rings and ring the doorbells themselves.
long_case_ucx_on_the_rings() {
  device=rxe_a server=192.0.2.2
  ucx rc_mlx5,ud_mlx5 ucp_put_bw 65536
  ucx rc_mlx5,ud_mlx5 ucp_get 65536
  ucx rc_mlx5,ud_mlx5 ucp_fadd 8
  ucx rc_mlx5,ud_mlx5 tag_lat 100
  ucx ud_mlx5 tag_bw 20000
}

hw_counter() { echo "$(<"/sys/class/infiniband/$device/ports/1/hw_counters/$1")"; }

survive_loss() {
  local retries
  retries=$(hw_counter packet_seq_err)
  defer mend_link "$port"
  defer on server mend_link "$port"
  start_server server on server "$server":7472 --connections 4
  impair "$port" loss 2% duplicate 1%
  on server impair "$port" loss 2% duplicate 1%
  start_client client "$server":7472 --connections 4 --messages 100 --max-size 65536 --hold
  # A disconnect would not wait for a lost acknowledgement to be asked for again.
  await has_reached server sent 400
  stop client
  finish server
  expect_log client '^done established=4 rejected=0 whole=4 .* sent=400 .* received=400 '
  (($(hw_counter packet_seq_err) > retries)) || fail "nothing was sent again"

  start_stock_server rdma:7174 rping -s -C 30 -S 60000 -V
  start client rping -c -a "$server" -C 30 -S 60000 -V -v
  await_log client '^ping data: rdma-ping-' 29
  expect_no_log client mismatch
  finish client any
  finish server any
}

long_case_messages_and_reads_survive_loss() { on_both_cards survive_loss; }

remove_and_restore() {
  start_server server "${server%2}1:7472"
  start_client client on server "${server%2}1:7472" --messages 1000000000
  await_traffic server
  rdma link delete "$device"
  expect_failure test -e "/sys/class/net/$port"
  finish server any
  finish client any
  add_device "${port#port_}"
  pingpong rc -c
}

long_case_an_adapter_in_use_can_be_removed() { on_both_cards remove_and_restore; }
