# shellcheck shell=bash
# lab: --three
# Real wires between client, relay and server, and what goes wrong on them.
# shellcheck source=../lib/relay.sh
source "$SOURCE_DIR/tests/lab/lib/relay.sh"

ends=(client:port_a relay:port_a relay:port_b server:port_b)

add_address() {
  on "$1" ip address add "$3" dev "$2"
  defer on "$1" ip address delete "$3" dev "$2"
}

# passes_traffic FRONT BACK [CLIENT_OPTION]...: through a relay that already runs.
passes_traffic() {
  start_server server on server "$2" --connections 1
  on client lab_peer connect "$1" "${@:3}"
  finish server
}

case_client_reaches_the_server_only_through_the_relay() {
  start_server server on server $back --connections 1
  expect_failure on client lab_peer connect $back
  start_route
  on client lab_peer connect $front
  finish server
  expect_log server '^established .* peer=198.51.100.1:'
  expect_clean_end 1
}

case_source_address() {
  add_address relay port_b 198.51.100.7/24
  start_route --source 198.51.100.7
  passes_traffic $front $back
  expect_log server '^established .* peer=198.51.100.7:'
}

is_asking_for() { [[ $(ip neighbour show "$1") == *INCOMPLETE* ]]; }

case_backend_is_found_with_a_cold_or_slow_arp_cache() {
  local _
  start_route
  for _ in 1 2 3 4; do
    ip neighbour flush dev port_b
    passes_traffic $front $back --messages 1
  done
  # The first request goes unanswered, and the kernel repeats it only after a second.
  start_server server on server $back --connections 1
  ip neighbour flush dev port_b
  defer on server sysctl -q net.ipv4.conf.port_b.arp_ignore=0
  on server sysctl -q net.ipv4.conf.port_b.arp_ignore=8
  start client on client lab_peer connect $front --messages 1
  await is_asking_for 198.51.100.2
  on server sysctl -q net.ipv4.conf.port_b.arp_ignore=0
  finish client
  finish server
  expect_no_log relay 'warning'
  expect_clean_end 5
}

case_ipv6_on_either_side_or_both() {
  add_address client port_a 2001:db8:a::2/64
  add_address relay port_a 2001:db8:a::1/64
  add_address relay port_b 2001:db8:b::1/64
  add_address server port_b 2001:db8:b::2/64
  cat >relay.yaml <<'END'
routes:
  - {listen: "[2001:db8:a::1]:1001", to: "[2001:db8:b::2]:7472"}
  - {listen: "192.0.2.1:1002", to: "[2001:db8:b::2]:7472"}
  - {listen: "[2001:db8:a::1]:1003", to: "198.51.100.2:7472"}
  - {listen: "[::]:1004", to: "198.51.100.2:7472"}
END
  start_relay --config relay.yaml
  passes_traffic '[2001:db8:a::1]:1001' '[2001:db8:b::2]:7472'
  passes_traffic 192.0.2.1:1002 '[2001:db8:b::2]:7472'
  passes_traffic '[2001:db8:a::1]:1003' $back
  passes_traffic '[2001:db8:a::1]:1004' $back
  expect_clean_end 4
}

# card: rxe
case_type_of_service_marks_both_legs() {
  local wire
  # Not 'outbound': libpcap filters its first block of packets again, without their direction.
  local from_relay='src host (192.0.2.1 or 198.51.100.1)'
  start_route --type-of-service 104
  for wire in a b; do
    start "marked_$wire" dumpcap -q -i "port_$wire" -c 20 -w "$wire.pcap" \
      -f "$from_relay and udp port 4791 and ip[1] & 0xfc = 104"
    await_log "marked_$wire" '^File:'
  done
  passes_traffic $front $back
  finish marked_a
  finish marked_b
}

# card: rxe
case_backend_leg_inherits_the_clients_type_of_service() {
  local test=(dial_after_listen ib_send_bw -R -F -e -s 64 -n 100)
  start_route
  start marked dumpcap -q -i port_b -c 20 -w b.pcap \
    -f 'src host 198.51.100.1 and udp port 4791 and ip[1] & 0xfc = 104'
  await_log marked '^File:'
  start server on server "${test[@]}" -d rxe_b -p "${back#*:}"
  on server await_listener "${back#*:}"
  on client "${test[@]}" -d rxe_a --tos 104 -p "${front#*:}" "${front%:*}"
  finish marked
}

case_name_with_both_families_reaches_a_server_on_ipv4_alone() {
  local file
  add_address relay port_b 2001:db8:b::1/64
  add_address server port_b 2001:db8:b::2/64
  printf '%s\n' '2001:db8:b::2 back.test' '198.51.100.2 back.test' >hosts
  echo 'hosts: files' >nsswitch.conf
  for file in hosts nsswitch.conf; do
    mount --bind $file /etc/$file
    defer umount /etc/$file
  done
  if [[ $(card_of port_b) == rxe ]]; then
    await on server has_gid_like rxe_b '^2001:0db8:000b'
    await has_gid_like rxe_b '^2001:0db8:000b'
  fi
  expect_match "$(getent ahosts back.test)" '^2001:db8:b::2 .*198.51.100.2 '
  start_relay --listen $front --to back.test:7472
  passes_traffic $front $back --messages 5
  expect_no_log relay 'backend down'
  expect_clean_end 1
}

has_gid_like() { grep -qis "$2" "/sys/class/infiniband/$1/ports/1/gids"/{0..7}; }

link_local_of() {
  [[ $(on "$1" ip -6 address show dev "$2" scope link) =~ (fe80[0-9a-f:]+) ]] || fail "none on $2"
  echo "${BASH_REMATCH[1]}"
}

case_link_local_addresses_need_a_scope() {
  local near far
  near=$(link_local_of relay port_a) far=$(link_local_of server port_b)
  start unscoped ibrelay run --listen "[$near]:7471" --to $back
  finish unscoped 2
  expect_log unscoped 'link-local'
  start_relay --listen "[$near%port_a]:7471" --to "[$far%port_b]:7472" --type-of-service 32
  passes_traffic "[$near%port_a]:7471" "[$far%port_b]:7472"
  expect_clean_end 1
}

active_mtu() { ibv_devinfo -d "$1" | awk '/active_mtu/ {print $2}'; }

# card: rxe
case_sides_with_different_mtus() {
  local guest
  for guest in relay server; do
    on $guest ip link set port_b mtu 1500
    defer on $guest ip link set port_b mtu 4200
  done
  expect_equal "$(active_mtu rxe_a) $(active_mtu rxe_b)" '4096 1024'
  start_route
  passes_traffic $front $back --messages 60 --size 1024 --size 1025 --size 65536
  expect_clean_end 1
}

# card: rxe
case_sender_pauses_under_a_millisecond_when_the_window_is_full() {
  start_route --window 4
  start naks on client rnr_timer 20
  await_log naks '^watching'
  start_server server on server $back --connections 1 --depth 2 --repost-delay 5 --rnr-timer 1
  on client lab_peer connect $front --messages 200 --replies 0
  finish server
  finish naks
  # Code 0 is 655 ms; codes 1 to 13 are 0.01 to 0.96 ms.
  expect_log naks '^nak code=([1-9]|1[0-3])$' 20
  expect_clean_end 1
}

count_out_of_order() {
  rdma statistic show link rxe_a/1 | grep -oP ' (out_of_seq_request|out_of_sequence) \K[0-9]+'
}

has_confirmed() {
  ibrelay status --json |
    jq -e ".routes[0] | [.from_client.confirmed, .from_server.confirmed] == [$1, $1]" >/dev/null
}

# survives NETEM_OPTION...: on every wire, both ways.
survives() {
  local end before each
  each=$(short_or_long 250 5000)
  # Lost connection packets cost about 5 s each.
  start_route --connect-timeout 50s
  start_server server on server $back --connections 4 --wait
  for end in "${ends[@]}"; do
    on "${end%:*}" impair "${end#*:}" "$@"
    defer on "${end%:*}" mend_link "${end#*:}"
  done
  before=$(count_out_of_order)
  start_client client on client $front --connections 4 --max-size 16384 --messages "$each" --hold
  await_log server '^established'
  signal server USR2
  # A disconnect would not wait for a lost acknowledgement to be asked for again.
  await_timeout=1500 await has_confirmed $((4 * each))
  await has_reached server sent $((4 * each))
  stop client
  finish server
  (($(count_out_of_order) > before)) || fail "no packet came out of order"
  expect_clean_end 4
}

case_one_percent_loss() { survives loss 1%; }
case_reordering() { survives delay 2ms reorder 95%; }

# To the relay, a host whose link is silent both ways has crashed.
silence() {
  on "$1" cut_link "$2"
  defer on "$1" mend_link "$2"
}

case_silent_backend_rejects_the_client_in_time() {
  start_route --connect-timeout 3s
  passes_traffic $front $back
  start_server server on server $back
  silence server port_b
  start_client client on client $front
  # Without the deadline, the kernel would try for more than a minute.
  await_timeout=45 finish client 3
  expect_log client '^rejected status=28 '
  await_log relay 'connection rejected'
}

case_crashed_host_is_found_and_live_idle_peers_stay() {
  start_route --keepalive 1s --close-timeout 3s
  start_server server on server $back
  start_client live $front --wait --replies 0
  start_client idle on client $front --messages 0 --hold
  start_client sending on client $front --until-signal --pace 250
  await_log live '^established'
  await_log idle '^established'
  await_log server '^established' 3
  await_traffic sending
  silence client port_a
  # The interval, then seven tries of about a second; the rest allows for a busy machine.
  await_timeout=60 await_log relay "$abnormal_close" 2
  await_log server '^ended' 2
  signal live USR2
  finish live
  await_log server '^ended stream=whole sent=0 received=100 '
}

gid_index_of() {
  grep -lx "0000:0000:0000:0000:0000:ffff:$2" "/sys/class/infiniband/$1/ports/1/gids"/{0..7} \
    2>/dev/null || true
}

has_gid() { [[ $(gid_index_of "$@") ]]; }
lacks_gid() { ! has_gid "$@"; }

# flap WIRE ADDRESS GID_SUFFIX: another address comes while it is away, to take its place.
flap() {
  local before
  await has_gid "rxe_$1" "$3"
  before=$(gid_index_of "rxe_$1" "$3")
  ip address delete "$2/24" dev "port_$1"
  await lacks_gid "rxe_$1" "$3"
  add_address relay "port_$1" "2001:db8:f$1::1/64"
  await has_gid_like "rxe_$1" "^2001:0db8:00f$1"
  ip address add "$2/24" dev "port_$1"
  await has_gid "rxe_$1" "$3"
  [[ $(gid_index_of "rxe_$1" "$3") != "$before" ]] || fail "$2 returned at the same index"
}

# card: rxe
case_addresses_return_at_another_gid_index() {
  start_route
  passes_traffic $front $back
  flap a 192.0.2.1 c000:0201
  flap b 198.51.100.1 c633:6401
  start_server server on server $back
  await on client lab_peer connect $front
}

case_device_is_removed_under_load_and_returns() {
  cat >relay.yaml <<END
routes:
  - {listen: "$front", to: "$back"}
  - {listen: "0.0.0.0:7473", to: "$back"}
  - {listen: "198.51.100.1:7475", to: "$back"}
END
  start_relay --config relay.yaml
  start_server server on server $back
  start_client doomed on client $front --connections 2 --until-signal --pace 250
  start_client bystander on server 198.51.100.1:7475 --until-signal --pace 250
  await_traffic doomed
  await_traffic bystander 2
  start delete rdma link delete rxe_a
  finish delete
  await_log relay "$abnormal_close" 2
  await_traffic bystander 2
  add_device a
  await on client lab_peer connect $front
  await on client lab_peer connect 192.0.2.1:7473
  stop bystander
  stop relay
}

# readiness_is HTTP_CODE READY
readiness_is() {
  [[ $(curl -s --noproxy '*' -o /dev/null -w '%{http_code}' 127.0.0.1:9471/readyz) == "$1" &&
    $(ibrelay status --json | jq .ready) == "$2" ]]
}

case_readiness_follows_the_server_side_port_with_no_client() {
  printf '%s\n' 'http: 127.0.0.1:9471' "routes: [{listen: '$front', to: '$back'}]" >relay.yaml
  start_relay --config relay.yaml
  await readiness_is 200 true
  defer renew_device b
  set_link port_b down
  await readiness_is 503 false
  set_link port_b up
  await readiness_is 200 true
  stop relay
}
