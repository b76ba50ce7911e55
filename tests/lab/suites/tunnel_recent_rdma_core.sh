# shellcheck shell=bash
# lab: --three
# also: connectx
# fixtures: conda_forge
# The tunnel's library under conda-forge's rdma-core.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../lib/conda_forge.sh
source "$SOURCE_DIR/tests/lab/lib/conda_forge.sh"

suite_setup() { route_tcp; }

long_case_its_programs_cross() {
  start_relay "${tunnel_route[@]}"
  cross tcp:18515 "$conda_forge/bin/ibv_rc_pingpong" -g "$gid_index" -n 20 -c -e -N
  expect_log client '^20 iters'
  cross tcp:18515 "$conda_forge/bin/ibv_ud_pingpong" -g "$gid_index" -n 20 -s 1024 -c -e
  expect_log client '^20 iters'
  cross_with_rsockets_and_synchronous_ids env "PATH=$conda_forge/bin:$PATH"
}

long_case_newer_ways_to_register_memory() {
  local way
  start_relay "${tunnel_route[@]}"
  for way in ibv_reg_mr_ex ibv_reg_buf_mr; do
    expect_output 0 '^the write has landed$' \
      tunnelled_on_both_fabrics env "LD_LIBRARY_PATH=$conda_forge/lib" newer_verbs $way
  done
  expect_carried $((2 * 20000))
}
