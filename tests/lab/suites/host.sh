# shellcheck shell=bash
# lab: --cpus 2
# What the relay needs of its machine, and what it says when that is missing.
# shellcheck source=../lib/relay.sh
source "$SOURCE_DIR/tests/lab/lib/relay.sh"

case_too_little_memlock_is_refused_at_start() {
  start relay as_user prlimit --memlock=65536 ibrelay run --listen $front --to $back
  finish relay 1
  expect_log relay 'needs [0-9]{7} bytes .* limit is 65536 bytes.*ulimit -l'
}

case_memlock_for_two_connections_rejects_the_third() {
  # Each takes 2 MiB of slots, charged once for each device.
  start relay as_user prlimit --memlock=$((10 << 20)) \
    ibrelay run --listen $front --to $back --window 16 --min-window 16
  await_ready relay
  start_server server $back
  start_client two $front --connections 2 --until-signal --pace 250
  await_log two '^all-established'
  expect_status 3 lab_peer connect $front
  await_log relay 'connection rejected.*memlock'
  await_traffic two
  stop two
  await relay_has_no_connection
  lab_peer connect $front --connections 2
}

case_root_is_exempt_from_memlock() {
  start relay prlimit --memlock=$((8 << 20)) \
    ibrelay run --listen $front --to $back --min-window 64
  await_ready relay
  start_server server $back
  start_client client $front --connections 3 --hold
  await_log client '^all-established'
  (($(status_of relay VmPin) > 8192)) || fail "the relay stayed under the limit"
  stop client
  expect_clean_end 3
}

allowed_cpus() { awk '/^Cpus_allowed_list/ {print $2}' "/proc/$(pid_of relay)"/task/*/status; }

case_workers_are_pinned() {
  start_route
  start_server server $back
  lab_peer connect $front
  expect_equal "$(allowed_cpus | grep -cx '[01]')" 2 "the number of pinned threads"
}

case_connections_spread_over_a_ports_workers() {
  start_route --workers '{device: rxe_a, cpus: [0, 1]}'
  start_server server $back --connections 4
  start_client client $front --connections 4 --until-signal --pace 250
  await_log client '^all-established'
  await_traffic client
  expect_equal "$(ibrelay status --json |
    jq -c '[.workers[] | select(.device == "rxe_a") | [.cpu, .completions > 0]]')" \
    '[[0,true],[1,true]]'
  stop client
  finish server
}

free_huge_pages() { cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages; }
huge_pages_are_free() { (($(free_huge_pages) == $1)); }

case_huge_pages_are_used_while_they_last() {
  sysctl -q vm.nr_hugepages=4
  defer sysctl -q vm.nr_hugepages=0
  start_route
  start_server server $back --connections 2
  start_client client $front --connections 2 --hold
  await_log client '^all-established'
  expect_equal "$(free_huge_pages)" 0 "the number of free huge pages"
  stop client
  finish server
  await huge_pages_are_free 4
}

case_pinning_stays_within_the_allowed_cpus() {
  start relay taskset -c 1 ibrelay run --listen $front --to $back
  await_ready relay
  start_server server $back
  lab_peer connect $front
  expect_equal "$(allowed_cpus | sort -u)" 1 "the threads' CPUs"
}

case_configured_cpu_outside_the_allowed_is_refused() {
  cat >relay.yaml <<END
workers: [{device: rxe_a, cpus: [0]}]
routes: [{listen: "$front", to: "$back"}]
END
  start relay taskset -c 1 ibrelay run --config relay.yaml
  finish relay 2
  expect_log relay 'CPU 0; the allowed CPUs are 1\b'
}

case_address_that_is_not_on_an_rdma_port_is_named() {
  ip link add plain type dummy
  defer ip link delete plain
  ip address add 203.0.113.200/32 dev plain
  ip link set plain up
  start relay ibrelay run --listen 203.0.113.200:7471 --to $back
  finish relay 1
  expect_log relay '203.0.113.200.*RDMA'
  start relay ibrelay run --listen $front --to $back --source 203.0.113.200
  finish relay 1
  expect_log relay 'source 203.0.113.200.*RDMA'
}

case_port_in_use_is_named() {
  start_server squatter $front
  start relay ibrelay run --listen $front --to $back
  finish relay 1
  expect_log relay "$front.*in use"
}

case_listener_waits_for_its_address() {
  start_server server $back
  start relay ibrelay run --listen 192.0.2.9:7471 --to $back
  await_log relay 'waiting to listen address=192.0.2.9:7471'
  pause "$(short_or_long 3 10)"
  expect_no_log relay ': ready'
  ip address add 192.0.2.9/24 dev port_a
  defer ip address delete 192.0.2.9/24 dev port_a
  await_ready relay
  lab_peer connect 192.0.2.9:7471
}

case_no_device_is_explained() {
  local wire
  for wire in a b; do
    rdma link delete rxe_$wire
    defer add_device $wire
  done
  start relay ibrelay run --listen $front --to $back
  finish relay 1
  expect_log relay 'no RDMA device'
}

# start_disturbed ARGUMENT...: as start_relay, with the faults of preload/disturb_lookups.cpp.
start_disturbed() {
  start relay env LD_PRELOAD="$BUILD_DIR/tests/lab/bin/disturb_lookups.so" ibrelay run "$@"
  await_ready relay
}

is_stopped() { grep -q '^State:.*stopped' "/proc/$(pid_of "$1")/status"; }
has_resolved_address() { [[ $(rdma resource show cm_id) == *'state ADDR_RESOLVED'* ]]; }

case_supervisor_survives_a_removal_with_an_address_lookup_unread() {
  cat >relay.yaml <<END
routes:
  - {listen: "$front", to: "$back"}
  - {listen: "192.0.2.1:7473", to: "192.0.2.1:7474"}
END
  start_server server 192.0.2.1:7474
  start_disturbed --supervise --config relay.yaml
  start_client bystander 192.0.2.1:7473 --until-signal --pace 250
  await_traffic bystander 2
  touch stop-after-address-lookup
  start_client doomed $front
  await is_stopped relay
  await has_resolved_address
  defer add_device b
  start delete rdma link delete rxe_b
  await lacks rxe_b/ rdma link show
  signal relay CONT
  finish delete
  await_log relay 'device removed.*rxe_b'
  finish doomed 3
  await_traffic bystander 2
  stop bystander
  stop relay
}

case_blocked_route_lookup_stops_neither_the_relay_nor_its_exit() {
  start_server server $back
  start_disturbed --listen $front --to $back --connect-timeout 3s
  start_client held $front --hold
  await_log held '^all-established'
  touch block-route-lookup
  start_client waiting $front
  await_log relay 'connection rejected.*connect_timeout'
  finish waiting 3
  stop held
  expect_clean_end 1
}

readiness_is() { [[ $(ibrelay status --json | jq .ready) == "$1" ]]; }

# follows_its_address [OPTION]...
follows_its_address() {
  local address=203.0.113.9
  ip address add $address/32 dev port_a
  defer ip address flush to $address/32
  start_server server $back
  start_relay "$@" --listen $address:7471 --to $back
  start_client held $address:7471 --hold
  await_log held '^all-established'
  ip address add $address/32 dev port_b
  ip address delete $address/32 dev port_a
  await_log relay "waiting to listen address=$address:7471 .*removed"
  await_log relay "listening address=$address:7471"
  expect_match "$(rdma resource show cm_id link rxe_b/1)" "state LISTEN.*src-addr $address:7471"
  lab_peer connect $address:7471 --messages 5
  ip address delete $address/32 dev port_b
  await readiness_is false
  ip address add $address/32 dev port_a
  await readiness_is true
  lab_peer connect $address:7471 --messages 5
}

case_listener_follows_its_address_to_another_interface() { follows_its_address; }
case_supervised_listener_follows_its_address() { follows_its_address --supervise; }

case_wildcard_listener_starts_no_worker_on_a_port_that_is_down() {
  ip link add unplugged type dummy
  defer ip link delete unplugged
  rdma link add rxe_down type rxe netdev unplugged
  defer rdma link delete rxe_down
  expect_match "$(rdma link show rxe_down/1)" 'state DOWN'
  start_relay --listen 0.0.0.0:7471 --to $back
  expect_equal "$(ibrelay status --json | jq -c '[.workers[].device] | sort')" '["rxe_a","rxe_b"]'
}

# is_refused_on CARD REGEX [OPTION]...: both at start and by doctor. See preload/imitate_card.cpp.
is_refused_on() {
  local on_card=(env "CARD=$1" "LD_PRELOAD=$BUILD_DIR/tests/lab/bin/imitate_card.so")
  start relay "${on_card[@]}" ibrelay run --listen $front --to $back "${@:3}"
  finish relay 1
  expect_log relay "$2"
  start doctor "${on_card[@]}" ibrelay doctor --listen $front --to $back "${@:3}"
  finish doctor 1
  expect_log doctor "$2"
}

case_iwarp_is_refused_by_name() { is_refused_on iwarp 'rxe_. is an iWARP device'; }

case_window_that_the_device_refuses_is_named_at_once() {
  is_refused_on mlx5 'rxe_. takes at most 8192; lower window' --window 8192 --max-message-size 64
}
