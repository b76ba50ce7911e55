# shellcheck shell=bash
# lab: --guest relay=a:192.0.2.1,b:198.51.100.1,c:10.1.0.1,d:10.2.0.1
# lab: --guest client=a:192.0.2.2,c:10.1.0.2 --guest server=b:198.51.100.2,d:10.2.0.2 --management
# also: connectx
# fixtures: conda_forge
# Hosts with two ports, and UCX with its defaults. One rail joins the wires a and b, and the other
# joins c and d.
# shellcheck source=../lib/site.sh
source "$SOURCE_DIR/tests/lab/lib/site.sh"
# shellcheck source=../lib/open_mpi.sh
source "$SOURCE_DIR/tests/lab/lib/open_mpi.sh"

suite_setup() { set_up_site; }

start_second_rail() { start_second_relay 10.1.0.1 10.2.0.1; }

run_open_mpi() {
  start_open_mpi client,server
  expect_right_results job 2
  expect_no_log job '^ibrelay:'
}

long_case_the_second_port_has_no_relay() {
  start_site_relay
  expect_output 0 PORT_ACTIVE on client tunnelled ibv_devinfo -d mlx5_0
  expect_output 0 PORT_DOWN on client tunnelled ibv_devinfo -d mlx5_1
  run_open_mpi
  expect_carried $bytes_between_two_ranks
}

# card: rxe
long_case_all_ports_shows_a_port_that_has_no_relay() {
  start_site_relay
  expect_output 0 PORT_ACTIVE on client ibrelay exec --all-ports -- ibv_devinfo -d mlx5_1
}

long_case_the_first_port_has_no_relay() {
  start_second_rail
  run_open_mpi
  expect_carried $bytes_between_two_ranks second
}

long_case_traffic_spreads_over_both_rails() {
  local bytes=$((8 * 1048576))
  start_site_relay
  start_second_rail
  cross_by_name 13337 "$conda_forge/bin/ucx_perftest" -t tag_bw -s 1048576 -n 8 -w 1
  expect_log client '^Final: +8 '
  expect_carried $((bytes / 4))
  expect_carried $((bytes / 4)) second
}

# UCX keeps messages of this job's sizes on one rail, as it does without a relay.
long_case_open_mpi_on_two_rails() {
  local first second
  start_site_relay
  start_second_rail
  run_open_mpi
  expect_carried 0
  expect_carried 0 second
  first=$(carried_bytes)
  second=$(carried_bytes second)
  ((first + second >= bytes_between_two_ranks)) || fail "the rails carried $first and $second bytes"
}

long_case_rdma_cm_finds_the_rail_of_its_peer() {
  start_site_relay
  start_second_rail
  start server on server tunnelled rping -s -C 5 -S 5000 -V
  await_server rdma:7174
  server_address=10.2.0.2 ping_across 5 -S 5000
  expect_carried $((2 * 5 * 5000)) second
}
