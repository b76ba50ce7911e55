# shellcheck shell=bash
# lab: --three
# Datagram flows and multicast bridges, across real wires.
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

back=198.51.100.2
group=239.1.1.1
flows=(--protocol datagrams --listen "$front:7174" --to "$back:7174")
bridge=(--protocol datagrams --listen "$group" --listen-source "$front" --to "$group"
  --source 198.51.100.1)

# Soft-RoCE counts QP numbers up from the same start on every device. Were they in step, a relay
# that passed one through untranslated would seem to work.
use_up_qp_numbers() {
  local holder
  ucmatose -c "$2" -p 9999 >/dev/null &
  holder=$!
  await_listener 9999
  ucmatose -s "$1" -c "$2" -p 9999 -C 1 >/dev/null
  wait $holder
}

suite_setup() {
  on client use_up_qp_numbers 192.0.2.2 20
  on server use_up_qp_numbers $back 40
}

start_echo() {
  start echo on server datagram_peer echo $back 7174
  await_log echo '^listening'
}

case_udaddy_needs_its_immediate_data_translated() {
  start server on server stdbuf -oL udaddy
  on server await_listener 7174
  start_relay "${flows[@]}"
  start untranslated on client udaddy -s $front
  finish server
  expect_status_is '.routes[0] | .from_client.confirmed == 10 and .from_server.messages == 0'
  crash untranslated
  stop relay

  start server on server udaddy
  on server await_listener 7174
  start_relay "${flows[@]}" --translate-immediate true
  on client udaddy -s $front
  finish server
  await status_is '.routes[0] | .from_client.confirmed == 10 and .from_server.confirmed == 10'
}

case_replies_never_mix_and_flows_expire() {
  start_echo
  start_relay "${flows[@]}" --idle-timeout 10s --max-connections 2
  start one on client datagram_peer ask $front 7174 one 100 64
  start two on client datagram_peer ask $front 7174 two 100 1024
  await_log one '^found greeting=welcome'
  await_log two '^found greeting=welcome'
  expect_output 1 refused on client datagram_peer ask $front 7174 three 1 64
  finish one
  finish two
  await_log relay 'connection closed .*client_messages=100 .*server_messages=100 .*reason=idle' 2
  on client datagram_peer ask $front 7174 three 1 64
}

# card: rxe
case_too_large_is_counted_and_captured() {
  ip link set port_b mtu 1500
  defer ip link set port_b mtu 4200
  start_echo
  start_relay "${flows[@]}" --capture flow.pcap --http $http
  on client datagram_peer tell $front 7174 large 3 1025
  on client datagram_peer ask $front 7174 small 2 1024
  await status_is '.routes[0] | .drops.too_large == 3 and .from_server.confirmed == 2'
  expect_match "$(fetch /metrics)" 'ibrelay_datagrams_dropped_total\{[^}]*cause="too_large"\} 3'
  stop relay

  tshark -n -r flow.pcap -T fields -e infiniband.grh.sgid -e infiniband.bth.opcode \
    -e infiniband.deth.q_key -e _ws.malformed 2>tshark.log | sort | uniq -c >decoded.log
  expect_log decoded $'^ +5 ::ffff:192.0.2.2\t100\t0x0*1234567\t$'
  expect_log decoded $'^ +2 ::ffff:198.51.100.2\t100\t0x0*1234567\t$'
}

long_case_a_flood_leaves_a_reliable_route_intact() {
  start_echo
  start_server server on server $back:7481 --connections 1
  configure routes: "$(route main 7471 "'$back:7481'")" \
    "- {protocol: datagrams, listen: '$front:7174', to: '$back:7174', window: 16,
        capture: flood.pcap, capture_size: 8KiB}"
  start_relay --config relay.yaml
  start flood on client datagram_peer tell $front 7174 flood 0 1024
  await status_is '.routes[1].from_client.messages > 100'
  on client lab_peer connect $front:7471 --messages "$(short_or_long 100 500)"
  finish server
  is_running flood
  crash flood
  expect_status_is '.routes[0].abnormal_closes == 0'
  (($(stat -c %s flood.pcap) <= 8192)) || fail "the capture has outgrown capture_size"
}

case_mckey_crosses_a_bridge() {
  start_relay "${bridge[@]}"
  start receiver on server stdbuf -oL mckey -m $group -b $back
  await_log receiver 'receiving data transfers'
  start sender on client env LD_PRELOAD="$BUILD_DIR/tests/lab/bin/stay_joined.so" \
    mckey -m $group -b 192.0.2.2 -s
  finish receiver
  expect_log receiver 'data transfers complete'
  await status_is '.routes[0].from_client.confirmed == 10'
}

case_a_bridge_both_ways_never_loops() {
  start_relay "${bridge[@]}" --both-ways true
  start near on client datagram_peer member 192.0.2.2 $group near 0
  start far on server datagram_peer member $back $group far 0
  await_log near joined
  await_log far joined
  start from_near on client datagram_peer member 192.0.2.2 $group near 20
  start from_far on server datagram_peer member $back $group far 30
  await_log far 'heard near' 20
  await_log near 'heard far' 30
  await status_is '.routes[0] | [.from_client.confirmed, .from_server.confirmed] == [20, 30]'
  stop relay
  expect_equal "$(count_log far 'heard near') $(count_log near 'heard far')" '20 30'
  expect_log relay 'connection closed .*looped='
}

# card: rxe
case_soft_roce_refuses_a_gid_and_says_so() {
  local gid
  gid=$(</sys/class/infiniband/rxe_a/ports/1/gids/0)
  expect_output 1 'refuses GIDs as Soft-RoCE does' \
    ibrelay run --listen "[gid:$gid]:7471" --to $back:7471
}
