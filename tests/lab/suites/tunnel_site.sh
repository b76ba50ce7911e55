# shellcheck shell=bash
# lab: --three --management
# also: connectx mixed
# fixtures: conda_forge
# A tunnel as a cluster uses it: today's UCX with its defaults, and the same command on every host.
# UCX would fall back to TCP on the management network, so only the relay's counts show success.
# shellcheck source=../lib/site.sh
source "$SOURCE_DIR/tests/lab/lib/site.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/open_mpi.sh
source "$SOURCE_DIR/tests/lab/lib/open_mpi.sh"

pingpong=(ibv_rc_pingpong -g "$gid_index" -n 20 -e -c)

suite_setup() { set_up_site; }

# open_mpi_on PML
open_mpi_on() {
  start_site_relay
  OMPI_MCA_pml_base_verbose=10 start_open_mpi client,server
  expect_right_results job 2
  expect_log job "component $1 selected" 2
  expect_no_log job '^ibrelay:'
  expect_carried $bytes_between_two_ranks
}

case_open_mpi_on_ucx() { open_mpi_on ucx; }

# With no parameter at all, Open MPI takes ob1 on Soft-RoCE, and reaches verbs through UCT.
# card: rxe
long_case_open_mpi_on_ob1() {
  unset OMPI_MCA_pml_ucx_devices
  open_mpi_on ob1
}

case_ucx_perftest() {
  local perftest=$conda_forge/bin/ucx_perftest
  start_site_relay
  cross_by_name 13337 "$perftest" -t ucp_put_bw -s 65536 -n 20 -w 2
  expect_log client '^Final: +20 '
  cross_by_name 13337 "$perftest" -t ucp_get -s 65536 -n 20 -w 2
  expect_log client '^Final: +20 '
  cross_by_name 13337 "$perftest" -t tag_bw -s 1048576 -n 4 -w 1
  expect_log client '^Final: +4 '
  expect_carried $((2 * 20 * 65536 + 4 * 1048576))
}

# UCX takes its peer's address from rdma_cm, and connects a QP of its own to that.
case_io_demo_meets_through_rdma_cm() {
  local io_demo=("$conda_forge/bin/io_demo" -q -d 64K:64K)
  start_site_relay
  start server on server tunnelled "${io_demo[@]}"
  await_server rdma:1337
  start client on client tunnelled "${io_demo[@]}" -i 20 -o read,write -c 1 $server_address
  finish client
  expect_log client "Client exit with status 'OK'"
  expect_no_log client '^ibrelay:|ERROR'
  signal server INT
  finish server
  expect_carried $((20 * 65536))
}

# add_address GUEST PORT ADDRESS: for this case.
add_address() {
  on "$1" ip address add "$3/24" dev "$2"
  defer on "$1" ip address delete "$3/24" dev "$2"
}

add_second_addresses() {
  add_address client port_a 192.0.2.22
  add_address server port_b 198.51.100.22
}

case_rping_between_second_addresses() {
  add_second_addresses
  start_site_relay
  start server on server tunnelled rping -s -a 198.51.100.22 -C 5 -S 5000 -V
  await_server rdma:7174
  server_address=198.51.100.22 ping_across 5 -S 5000 -I 192.0.2.22
  expect_carried $((2 * 5 * 5000))
}

# GID 0 is the link-local one, and GID 2 is that of the second address.
# card: rxe
long_case_pingpongs_on_other_gids() {
  local gid
  add_second_addresses
  start_site_relay
  for gid in 0 2; do
    cross_by_name 18515 ibv_rc_pingpong -g $gid -n 20 -c -e
    expect_log client '^20 iters'
    cross_by_name 18515 ibv_ud_pingpong -g $gid -n 20 -s 1024 -c -e
    expect_log client '^20 iters'
  done
  expect_carried $((2 * 2 * 20 * (4096 + 1024)))
}

add_default_routes() {
  local host
  for host in $hosts; do
    on "$host" ip route add default via 10.0.0.1
    defer on "$host" ip route delete default
  done
}

long_case_a_default_route_on_the_management_network() {
  add_default_routes
  start_site_relay
  start server on server tunnelled rping -s -C 5 -S 5000 -V
  await_server rdma:7174
  ping_across 5 -S 5000
  start_open_mpi client,server
  expect_right_results job 2
  expect_carried $((2 * 5 * 5000 + bytes_between_two_ranks))
}

case_verbose_says_what_crossed() {
  local bytes=$((20 * 4096))
  start_site_relay
  start server on server tunnelled "${pingpong[@]}"
  await_server tcp:18515
  expect_output 0 \
    "ibrelay: through the tunnel: 1 QPs?, 0 datagram flows, $bytes bytes sent, $bytes bytes received" \
    on client ibrelay exec --verbose -- "${pingpong[@]}" server
  finish server
  expect_output 0 'ibrelay: nothing went through the tunnel' \
    on client ibrelay exec --verbose -- ibv_devinfo
  expect_carried $((2 * bytes))
}

case_doctor_checks_the_relays_of_hosts_yaml() {
  start_site_relay
  expect_output 0 'relay 192.0.2.1:7470: answers through mlx5_0:1' on client ibrelay doctor
  stop relay
  expect_output 1 'relay 192.0.2.1:7470: ' on client ibrelay doctor
}

long_case_a_peer_that_is_not_under_exec_is_named() {
  start_site_relay
  start server on server rdma_server
  await_server rdma:7471
  expect_error "ibrelay: cannot reach $server_address.*ibrelay exec" \
    on client tunnelled rdma_client -s $server_address
  crash server

  start server on server tunnelled "${pingpong[@]}"
  await_server tcp:18515
  start client on client "${pingpong[@]}" server
  await_log server '^ibrelay: cannot reach .*ibrelay exec'
  expect_equal "$(count_log server '^ibrelay:')" 1 "the number of messages"
}

long_case_a_relay_address_of_the_wrong_side_gets_advice() {
  local advice="ibrelay: .*198\.51\.100\.1.*this host's (own )?fabric"
  local command=(ibrelay exec --relay 198.51.100.1 -- rdma_client -s "$server_address")
  start_site_relay
  expect_error "$advice" on client "${command[@]}"
  add_default_routes
  expect_error "$advice" on client "${command[@]}"
}

long_case_a_host_outside_allow_gets_advice() {
  local route=(--protocol tunnel --between "192.0.2.1,198.51.100.1"
    --allow "192.0.2.128/25,198.51.100.0/24" --key-file "$tunnel_key")
  publish_relay "${route[@]}"
  start_relay "${route[@]}"
  expect_error 'ibrelay: .*192\.0\.2\.2.* allow' on client tunnelled rdma_client -s $server_address
  expect_log relay 'connection rejected.*client=192\.0\.2\.2:'
}

# in_job NAME COMMAND...: runs it with that job's key.
in_job() { exec ibrelay exec --key-file "$OUT/$1.key" -- "${@:2}"; }

# start_job NAME PORT: makes its key, and a connection that sends a few messages a second.
start_job() {
  on client ibrelay keygen --job "$1" "$OUT/$1.key"
  start "$1_server" on server in_job "$1" lab_peer serve "$server_address:$2"
  await_log "$1_server" '^listening'
  start "$1" on client in_job "$1" lab_peer connect "$server_address:$2" "${stream[@]}"
  await_traffic "$1" 2
}

case_status_shows_jobs() {
  local pid
  start_site_relay
  start_job wind 7481
  start_job tide 7482
  pid=$(pid_of wind)
  expect_status_is '[.processes[] | [.job, .host, .address]] | sort == [
    ["tide", "client", "192.0.2.2"], ["tide", "server", "198.51.100.2"],
    ["wind", "client", "192.0.2.2"], ["wind", "server", "198.51.100.2"]]'
  expect_status_is '.processes | all(.program == "lab_peer" and .state == "linked" and .pairs == 1
    and .flows == 0 and ([.bytes_in, .bytes_out, .messages_in, .messages_out] | min) > 0)'
  expect_status_is "any(.processes[]; .job == \"wind\" and .host == \"client\" and .pid == $pid)"
  expect_output 0 "JOB .*wind .* client .* lab_peer\\[$pid\\]" ibrelay status
  expect_output 0 'JOB .*(wind .*tide|tide .*wind) ' ibrelay status --by job
  start top ibrelay top
  await_log top '^JOB '

  expect_failure on client in_job tide lab_peer connect $server_address:7481 --messages 1
  expect_log wind_server '^established'
  expect_equal "$(count_log wind_server '^established')" 1 "the number of wind's connections"
  stop wind
  stop tide
  expect_carried 1
  expect_no_log relay ' id=[0-9]{4}'
}
