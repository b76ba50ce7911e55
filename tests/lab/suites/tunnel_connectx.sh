# shellcheck shell=bash
# lab: --three --management --card connectx
# also: direct
# What a tunnel meets only on InfiniBand and under libmlx5.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/mpich.sh
source "$SOURCE_DIR/tests/lab/lib/mpich.sh"

suite_setup() { route_tcp; }

case_reads_atomics_and_extended_qps() {
  local program
  start_relay "${tunnel_route[@]}"
  for program in ib_{read,atomic}_bw; do
    cross tcp:18515 "$program" -F -n 20 -e
    expect_log client '^ (8|65536) +20 '
  done
  cross tcp:18515 ibv_rc_pingpong -n 20 -c -e -N
  expect_log client '^20 iters'
  cross tcp:18515 ib_send_bw -c UD -F -n 20 -s 1024
  expect_log client '^ 1024 +20 '
  start server on server tunnelled rping -s -C 5 -V
  await_server rdma:7174
  ping_across 5
  expect_carried $((20 * 65536 + 2 * 20 * 4096 + 20 * 1024))
}

# With its defaults, Debian 12's UCX drops Soft-RoCE's datagrams, so MPICH runs on this card.
case_mpich() {
  publish_relay "${tunnel_route[@]}"
  start_relay "${tunnel_route[@]}"
  start job "${mpich_job[@]}"
  finish job
  expect_log job '^right MPI_' 12
  expect_log job '^all results are right on 4 ranks'
  expect_no_log job '^ibrelay:'
  # MPI_Alltoall, MPI_Put and MPI_Get alone move 8, 4 and 4 blocks between the fabrics.
  expect_carried $((16 * 65536 * 4))
}

case_a_qp_from_mlx5dv_crosses() {
  start_relay "${tunnel_route[@]}"
  expect_output 0 '^the write has landed$' tunnelled_on_both_fabrics newer_verbs mlx5dv_create_qp
  expect_carried 20000
}

case_a_port_with_no_relay_is_shown_as_down() {
  local devinfo=(ibrelay exec --relay 192.0.2.1 --key-file "$tunnel_key" -- ibv_devinfo -d)
  start_relay "${tunnel_route[@]}"
  expect_output 0 PORT_ACTIVE "${devinfo[@]}" rxe_a
  expect_output 0 PORT_DOWN "${devinfo[@]}" rxe_b
}

# Fabric b has the upper half of the virtual LIDs, so there they differ from the real ones.
case_near_peers_meet_through_rdma_cm() {
  local near=(ibrelay exec --relay 198.51.100.1 --key-file "$tunnel_key" --)
  start_relay "${tunnel_route[@]}"
  start server on server tunnelled rdma_server
  await_server rdma:7471
  "${near[@]}" rdma_client -s $server_address
  finish server
  start server on server tunnelled udaddy -C 2
  await_server rdma:7174
  start client "${near[@]}" udaddy -C 2 -s $server_address
  finish client
  finish server
  expect_log client 'data transfers complete'
  stop relay
  expect_equal "$(carried_bytes)" 0
}

long_case_send_queues_as_deep_as_the_card_allows() {
  local depth
  start_relay "${tunnel_route[@]}"
  for depth in 5000 8192; do
    cross tcp:18515 ib_write_bw -F -s 8 -t $depth -n 9000 --use_old_post_send
    expect_log client '^ 8 +9000 '
  done
  cross tcp:18515 ib_write_bw -F -s 8 -t 15000 -n 16000
  expect_log client '^ 8 +16000 '
  expect_carried $((8 * 34000))
}

# add_child PKEY ADDRESS: an IPoIB interface in that partition of fabric a.
add_child() {
  await has_pkey port_a "$1"
  ip link add link port_a name child type ipoib pkey "$1"
  ip address add "$2/24" dev child
  ip link set child up
}

reaches() { busybox ping -c 1 -W 1 "$1" >/dev/null; }

long_case_a_relay_in_a_partition() {
  local guest
  set_partitions port_a 'Default=0x7fff,ipoib:ALL=full' 'job=0x0001,ipoib:ALL=full'
  defer set_partitions port_a
  add_child 0x8001 192.0.3.1
  on client add_child 0x8001 192.0.3.2
  for guest in relay client; do defer on $guest ip link delete child; done
  await reaches 192.0.3.2
  relays_of[client]=192.0.3.1
  start_relay --protocol tunnel --between 192.0.3.1,198.51.100.1 --allow 192.0.3.0/24,198.51.100.0/24 \
    --key-file "$tunnel_key"

  cross tcp:18515 ibv_rc_pingpong -n 20 -c -e
  expect_log client '^20 iters'
  cross tcp:18515 ibv_ud_pingpong -n 20 -s 1024 -c -e
  expect_log client '^20 iters'
  start server on server tunnelled rping -s -C 5 -V
  await_server rdma:7174
  ping_across 5
  cross tcp:13337 ucx_perftest -t ucp_get -s 65536 -n 20 -w 2
  expect_log client '^Final: +20 '
  expect_carried $((2 * 20 * (4096 + 1024) + 20 * 65536))
}
