# shellcheck shell=bash
# lab: --three --management --card a=connectx
# also:
# fixtures: nccl
# The IB transport of conda-forge's NCCL, which `ctest -C Long -R cli.nccl` fetches.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

library=$BUILD_DIR/tests/lab/nccl/lib/libnccl.so.2
offset=$(nm "$library" | awk '$3 == "ncclNetIb" {print $1}')
# NCCL needs the newer libstdc++ that lies beside it.
transport=(env "LD_LIBRARY_PATH=${library%/*}" NCCL_DEBUG=INFO NCCL_SOCKET_IFNAME=eth_m
  nccl_transport "$library" "$offset")
bytes_each_way=$((16 * (1 + 8192 + 100001 + 1048576)))

suite_setup() { [[ $offset ]] || fail "$library is missing, or has no symbol table"; }

expect_checked() {
  local name
  for name in client server; do finish $name; done
  for name in client server; do
    expect_log $name "^checked bytes=$bytes_each_way\$"
    expect_no_log $name '^ibrelay:'
  done
}

# run_directly GUEST DEVICE: between that guest and the relay's, on the wire that they share.
run_directly() {
  start server on "$1" "${transport[@]}"
  await on "$1" is_listening_on_tcp 18603
  start client env "NCCL_IB_HCA=$2" "${transport[@]}" "$1"
  expect_checked
}

long_case_works_directly_on_infiniband() { run_directly client rxe_a; }

long_case_works_directly_on_roce() { run_directly server rxe_b; }

long_case_crosses_between_infiniband_and_roce() {
  start_relay "${tunnel_route[@]}"
  start server on server tunnelled "${transport[@]}"
  await_server tcp:18603
  start client on client tunnelled "${transport[@]}" server
  expect_checked
  expect_carried $((2 * bytes_each_way))
}
