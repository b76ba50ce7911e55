# shellcheck shell=bash
# lab: --three --card connectx
# also: direct
# The relay between two InfiniBand subnets, whose managers both run on the relay's guest.
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

back=198.51.100.2
blames_no_manager='no subnet manager answers on rxe_b:1'

gid_of() { echo "gid:$(<"$(adapter_file "$1" ports/1/gids/0)")"; }

# Until ARP has spread a port's new LID, IPoIB loses packets.
await_ipoib() { await busybox ping -q -c 1 -W 1 "$1"; }

# passes_traffic FRONT BACK: through a relay that already runs.
passes_traffic() {
  start_server server on server "$2" --connections 1
  on client lab_peer connect "$1" --messages 10
  finish server
}

case_a_gid_is_found_on_either_subnet() {
  local near far client
  near="[$(gid_of port_a)]" far="[$(on server gid_of port_b)]" client="[$(on client gid_of port_a)]"
  configure routes: "- {<<: *small, name: out, listen: '$near:7471', to: '$far:7481'}" \
    "- {<<: *small, name: home, listen: '198.51.100.1:7472', to: '$client:7482'}"
  start doctor ibrelay doctor --config relay.yaml
  finish doctor any
  expect_log doctor 'has a path to .*:7481, from .* on rxe_b:1'
  expect_log doctor 'has a path to .*:7482, from .* on rxe_a:1'
  expect_log doctor 'its subnet manager answers' 2
  start_relay --config relay.yaml
  passes_traffic "$near:7471" "$far:7481"
  start_server server on client "$client:7482" --connections 1
  on server lab_peer connect 198.51.100.1:7472 --messages 10
  finish server
  expect_no_log relay warning
}

case_a_missing_manager_is_named_and_no_backend_is_blamed() {
  configure routes: "$(route main 7471 "'$back:7481'")" \
    "$(route absent 7472 "'[gid:fe80::dead]:7481'")"
  start_relay --config relay.yaml
  passes_traffic $front:7471 $back:7481
  expect_status 3 on client visit 7472
  expect_status_is '.routes[1].backends[0] | .health == "down" and
    (.last_failure | test("the subnet manager of rxe_.:1 knows no path"))'

  stop_subnet_manager port_b
  expect_status 3 on client visit 7471
  await_log relay "rejected.*$blames_no_manager"
  expect_status_is '.routes[0].backends[0].health == "up"'
  await status_is ".routes[0].obstacle | test(\"$blames_no_manager\")"
  expect_output 1 'rxe_b:1.*no subnet manager answers, so' ibrelay doctor
  resume_subnet_manager port_b
  await status_is '.routes[0].ready'
  passes_traffic $front:7471 $back:7481
}

long_case_a_silent_manager_is_no_silent_backend() {
  start_relay --listen $front:7471 --to $back:7481 --connect-timeout 4s
  passes_traffic $front:7471 $back:7481
  defer drop_mads port_b path 0
  drop_mads port_b path 1000000
  expect_status 3 on client visit 7471
  await_log relay "rejected.*$blames_no_manager"
  expect_status_is '.routes[0].backends[0].health == "up"'
}
long_case_a_relay_that_starts_before_the_managers_waits() {
  local port near far
  near="[$(gid_of port_a)]" far="[$(on server gid_of port_b)]"
  for port in port_a port_b; do
    stop_subnet_manager $port
    pull_cable $port
    plug_cable $port
    await prints INIT port_state_of $port
  done
  configure routes: "$(route main 7471 "'$back:7481'")" \
    "- {<<: *small, listen: '$near:7472', to: '$far:7482', source: '$(gid_of port_b)'}"
  start relay ibrelay run --config relay.yaml
  await_log relay "backend not reachable yet backend=$back:7481 .*$blames_no_manager"
  await_log relay 'backend not reachable yet backend=.*:7482.* subnet manager'
  for port in port_a port_b; do
    resume_subnet_manager $port
    await_port $port
  done
  await status_is .ready
  await_ipoib 192.0.2.2
  passes_traffic $front:7471 $back:7481
  passes_traffic "$near:7472" "$far:7482"
}

long_case_a_lost_request_fails_no_backend_and_a_lost_disconnect_is_repeated() {
  start_server server on server $back:7481 --connections 1
  configure routes: "$(route main 7471 "['$back:7481', '$back:7482', '$back:7483']")"
  start_relay --config relay.yaml
  drop_mads port_b req 1
  start_client client on client $front:7471 --messages 10 --hold
  await_log client '^established'
  expect_equal "$(mads_to_drop port_b)" 0
  expect_status_is '.routes[0].backends[0] | .health == "up" and .failures == 0'
  drop_mads port_b dreq 1
  stop client
  finish server
  expect_equal "$(mads_to_drop port_b)" 0
}

long_case_type_of_service_reaches_every_path_query() {
  local log=/run/lab/port_b/opensm.log to class=8
  ip address add 2001:db8:b::1/64 dev port_b nodad
  defer ip address delete 2001:db8:b::1/64 dev port_b
  on server ip address add 2001:db8:b::2/64 dev port_b nodad
  defer on server ip address delete 2001:db8:b::2/64 dev port_b
  defer restart_subnet_manager port_b
  # At this level, OpenSM prints each query at once.
  restart_subnet_manager port_b -D 0x0f -d 2
  await_ipoib 2001:db8:b::2
  for to in '[2001:db8:b::2]:7481' "[$(on server gid_of port_b)]:7481"; do
    class=$((class + 32))
    start_relay --listen $front:7471 --to "$to" --type-of-service $class
    passes_traffic $front:7471 "$to"
    stop relay
    grep -qE "tclass\.+$(printf '0x%X' $class)$" $log || fail "no query for $to had class $class"
  done
}

await_replies() { await_log ping '^reply' $(($(count_log ping '^reply') + 20)); }

case_a_flow_follows_new_lids_and_keeps_to_the_paths_mtu() {
  defer on server limit_mtu port_b 4096
  on server limit_mtu port_b 2048
  await_ipoib $back
  start echo on server datagram_peer echo $back 7174
  await_log echo '^listening'
  start_relay --protocol datagrams --listen $front:7174 --to $back:7174
  on client datagram_peer tell $front 7174 large 3 2049
  on client datagram_peer ask $front 7174 small 2 2048
  await status_is '.routes[0].drops.too_large == 3'

  start ping on client datagram_peer ping $front 7174
  await_replies
  change_lid port_b "$(on server guid_of port_b)" 700
  await_replies
  change_lid port_a "$(on client guid_of port_a)" 800
  await_replies
  await_ipoib 192.0.2.2
}

long_case_a_route_is_closed_to_other_partitions() {
  defer set_partitions port_a
  set_partitions port_a 'Default=0x7fff, ipoib : ALL=full' 'Other=0x0001, ipoib : ALL=full'
  await has_pkey port_a 0x8001
  on client await has_pkey port_a 0x8001
  add_partition_interface 198.18.0.1
  defer ip link delete port_a.8001
  on client add_partition_interface 198.18.0.2
  defer on client ip link delete port_a.8001
  await_ipoib 198.18.0.2
  configure routes: "$(route main 7471 "'$back:7481'")" \
    "- {<<: *small, listen: '0.0.0.0:7472', to: '$back:7481'}"
  start_relay --config relay.yaml
  passes_traffic $front:7471 $back:7481
  passes_traffic 198.18.0.1:7472 $back:7481

  # The client now dials the default partition's address through the other one.
  start_server server on server $back:7481
  on client ip route add $front dev port_a.8001
  on client ip neighbour replace $front dev port_a.8001 \
    lladdr "$(</sys/class/net/port_a.8001/address)"
  expect_status 3 on client visit 7471
  expect_status 3 on client visit 7472
  expect_no_log server established
}
