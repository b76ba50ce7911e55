# shellcheck shell=bash
# lab: --three
# libfabric and its kin through a tunnel. The relay's counts show that it had the data.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

# RxM would ask Soft-RoCE for too large a CQ.
export FI_UNIVERSE_SIZE=4

suite_setup() { route_tcp; }

case_qperf() {
  start_relay "${tunnel_route[@]}"
  start server on server tunnelled qperf
  await_server tcp:19765
  start client on client tunnelled qperf $server_address -cm1 -t 1 -m 10000 -to 60 \
    rc_bw rc_rdma_write_bw rc_rdma_read_lat quit
  finish client
  expect_log client '^ +(bw|latency) += ' 3
  expect_carried $((3 * 10000))
}

case_libfabric() {
  start_relay "${tunnel_route[@]}"
  cross tcp:47592 fi_pingpong -p verbs -e msg -I 10 -S 4096 -c
  expect_log client '^4k +10 +=10 '
  cross tcp:47592 fi_pingpong -p 'verbs;ofi_rxm' -e rdm -I 2 -S 1048576 -c
  expect_log client '^1m +2 +=2 '
  expect_carried $((2 * 10 * 4096 + 2 * 2 * 1048576))
}

case_nccls_way_of_using_verbs() {
  start_relay "${tunnel_route[@]}"
  cross tcp:18602 like_nccl
  expect_log server '^mlx5dv_is_supported=false from .*libibrelay-preload'
  # It is longer than staging_size, and must arrive whole.
  expect_log server '^byte_len=1200000$'
  expect_carried $((2 * 1200000))
  # The read that flushes stayed on its own fabric.
  expect_equal "$(carried_bytes)" $((2 * 1200000))
}
