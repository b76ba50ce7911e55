# shellcheck shell=bash
# lab: --three --guest client=a:192.0.2.2,a:192.0.2.3 --card a=connectx --card b=rxe
# also:
# An InfiniBand subnet beside a Soft-RoCE wire, and the faults that a case can cause in it. The client
# has two ports on the subnet, and the relay's guest holds its switch and its manager.

near=192.0.2.1

# passes_traffic ADDRESS:PORT: from the client to a server that is listening there.
passes_traffic() {
  start_client client on client "$1" --messages 20 --max-size 65536
  finish client
  finish server
  expect_log client '^done established=1 rejected=0 whole=1 .* sent=20 .* received=20 '
}

connects() {
  start_server server $near:7472 --connections 1
  passes_traffic $near:7472
}

# Until ARP has spread a port's new LID, IPoIB loses packets and rdma_cm cannot resolve addresses.
await_ipoib() { on client await busybox ping -q -c 1 -W 1 "${1:-$near}"; }

start_traffic() {
  start_server server $near:7472 --connections 1
  start_client client on client $near:7472 --messages 1000000000 --depth 1
  await_traffic server
}

end_traffic() {
  crash client
  finish server any
}

long_case_a_relay_joins_infiniband_and_roce() {
  start_server server on server 198.51.100.2:7472 --connections 1
  start_relay --listen $near:7471 --to 198.51.100.2:7472
  passes_traffic $near:7471
  await_log relay 'connection closed'
  stop relay
  expect_no_log relay abnormally
}

long_case_the_switch_holds_every_port() {
  start topology ibnetdiscover --Ca rxe_a
  finish topology
  expect_log topology '^Switch\s+3 .*"switch_a"'
  expect_log topology '^Ca\s.*"(relay rxe_a|client rxe_a|client rxe_a_2)"' 3
  start server on client ibv_rc_pingpong -d rxe_a -n 5 -e
  on client await listens_on_tcp 18515
  on client ibv_rc_pingpong -d rxe_a_2 -n 5 -e localhost
  finish server
}

long_case_a_pulled_cable_ends_connections() {
  local lid
  lid=$(on client lid_of port_a)
  start_traffic
  defer on client plug_cable port_a
  on client pull_cable port_a
  expect_equal "$(on client port_state_of port_a)" DOWN
  expect_match "$(iblinkinfo -C rxe_a --switches-only)" ' 2\[  \] ==\( +Down'
  finish server 3
  finish client 3
  on client plug_cable port_a
  on client await_port port_a
  expect_equal "$(on client lid_of port_a)" "$lid"
  await_ipoib
  connects
}

long_case_without_a_manager_only_new_paths_fail() {
  start_traffic
  stop_subnet_manager port_a
  await_traffic server
  end_traffic
  expect_failure on client saquery -C rxe_a -t 200 NodeRecord
  on client pull_cable port_a_2
  on client plug_cable port_a_2
  on client await prints INIT port_state_of port_a_2
  resume_subnet_manager port_a
  on client await_port port_a_2
  await_ipoib
  connects
}

long_case_a_standby_manager_takes_over() {
  on client start_subnet_manager port_a
  on client await grep -qs 'Entering STANDBY' /run/lab/port_a/opensm.log
  start_traffic
  stop_subnet_manager port_a
  await prints "$(on client lid_of port_a)" manager_lid_of port_a
  await_traffic server
  end_traffic
  await_ipoib
  connects

  on client stop_subnet_manager port_a
  resume_subnet_manager port_a
  on client await prints "$(lid_of port_a)" manager_lid_of port_a
  await_ipoib
}

long_case_a_port_gets_another_lid() {
  start events on client stdbuf -oL ibv_asyncwatch -d rxe_a
  await_log events 'async event FD'
  change_lid port_a "$(on client guid_of port_a)" 700
  expect_equal "$(on client lid_of port_a)" 700
  await_log events IBV_EVENT_LID_CHANGE
  await_ipoib
  connects
}

path_mtu_to() { saquery -C rxe_a --src-to-dst "$(lid_of port_a):$1" | sed -n 's/^\s*mtu\.*//p'; }

long_case_a_narrow_link_narrows_its_paths() {
  local lid
  lid=$(on client lid_of port_a)
  # 0x80 means "exactly", 5 is 4,096 bytes and 4 is 2,048.
  expect_equal "$(path_mtu_to "$lid")" 0x85
  defer on client limit_mtu port_a 4096
  on client limit_mtu port_a 2048
  expect_equal "$(path_mtu_to "$lid")" 0x84
  has_active_mtu port_a 4096
  await_ipoib
  connects
}

lacks_pkey() { no_match -qrx "$2" "$(adapter_file "$1" ports/1/pkeys)"; }

long_case_partitions_keep_ports_apart() {
  local default='Default=0x7fff, ipoib : ALL=full' address=198.18.0.1
  set_partitions port_a "$default" 'Storage=0x0001, ipoib : ALL=full'
  on client await has_pkey port_a 0x8001
  await has_pkey port_a 0x8001
  add_partition_interface $address
  defer ip link delete port_a.8001
  on client add_partition_interface 198.18.0.2
  defer on client ip link delete port_a.8001
  await_ipoib $address
  start_server server $address:7472 --connections 1
  start_client client on client $address:7472 --messages 1000000000 --depth 1
  await_traffic server

  # Two limited members may not talk to each other.
  set_partitions port_a "$default" 'Storage=0x0001, ipoib : ALL=limited'
  finish server 3
  finish client 3
  has_pkey port_a 0x0001
  connects
  set_partitions port_a
  await lacks_pkey port_a 0x0001
}

long_case_dropped_management_datagrams_are_sent_again() {
  local first second
  on client drop_mads port_a req 1
  on client drop_mads port_a_2 req 1
  drop_mads port_a rep 1
  connects
  expect_equal "$(mads_to_drop port_a)" 0
  # Both of the client's ports lead to the server, and Linux chooses one.
  first=$(on client mads_to_drop port_a)
  second=$(on client mads_to_drop port_a_2)
  expect_equal $((first + second)) 1
  on client drop_mads port_a req 0
  on client drop_mads port_a_2 req 0

  drop_mads port_a sa 1
  expect_failure on client saquery -C rxe_a -t 500 ClassPortInfo
  on client saquery -C rxe_a ClassPortInfo
}
