# shellcheck shell=bash
# lab: --three
# also: connectx
# The tunnel's library under conda-forge's rdma-core, which `ctest -R cli.recent_rdma_core` fetches.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

recent=$BUILD_DIR/tests/lab/recent-rdma-core

suite_setup() {
  [[ -e $recent/lib/libibverbs.so.1 ]] || fail "$recent is missing"
  route_tcp
}

long_case_its_programs_cross() {
  start_relay "${tunnel_route[@]}"
  cross tcp:18515 "$recent/bin/ibv_rc_pingpong" -g "$gid_index" -n 20 -c -e -N
  expect_log client '^20 iters'
  cross tcp:18515 "$recent/bin/ibv_ud_pingpong" -g "$gid_index" -n 20 -s 1024 -c -e
  expect_log client '^20 iters'
  cross_with_rsockets_and_synchronous_ids env "PATH=$recent/bin:$PATH"
}

long_case_newer_ways_to_register_memory() {
  local way
  start_relay "${tunnel_route[@]}"
  for way in ibv_reg_mr_ex ibv_reg_buf_mr; do
    expect_output 0 '^the write has landed$' \
      tunnelled_on_both_fabrics env "LD_LIBRARY_PATH=$recent/lib" newer_verbs $way
  done
  expect_carried $((2 * 20000))
}
