# shellcheck shell=bash
# lab: --three
# Stock programs that use one-sided operations, or connect by hand, through a tunnel.
# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

suite_setup() { route_tcp; }

# perftest tcp|rdma PROGRAM...: runs each for 16 iterations, of 8 bytes for atomics and else 20,000.
# With more, it could hang: after an event it polls for 16 completions, and then waits again.
perftest() {
  local program options launcher=() bytes=0
  [[ $1 == tcp ]] || launcher=(dial_after_listen)
  start_relay "${tunnel_route[@]}"
  for program in "${@:2}"; do
    options=(-F -n 16 -x "$gid_index")
    [[ $1 == tcp ]] || options+=(-R)
    [[ $program == *atomic* ]] || { options+=(-s 20000) && bytes=$((bytes + 16 * 20000)); }
    [[ $program == ib_write_* ]] || options+=(-e)
    cross "$1:18515" "${launcher[@]}" "$program" "${options[@]}"
    expect_log client '^ (8|20000) +16 '
  done
  expect_carried $bytes
}

case_perftest_bandwidth() { perftest tcp ib_{send,write,read,atomic}_bw; }
long_case_perftest_latency() { perftest tcp ib_{send,write,read,atomic}_lat; }
case_perftest_bandwidth_through_rdma_cm() { perftest rdma ib_{send,write,read,atomic}_bw; }
long_case_perftest_latency_through_rdma_cm() { perftest rdma ib_{send,write,read,atomic}_lat; }

# With -e, ib_send_lat takes the first event for its send's, so no reply may overtake that.
case_a_reply_follows_the_completion_of_its_send() {
  local size
  start_relay "${tunnel_route[@]}"
  for size in 2 20000; do
    await_timeout=900 cross tcp:18515 ib_send_lat -F -e -x "$gid_index" -s $size \
      -n "$(short_or_long 200 2000)"
    expect_log client "^ $size +2000? "
  done
  expect_carried $((2 * 200 * 20000))
}

case_a_program_that_finds_verbs_with_dlsym() {
  start_relay "${tunnel_route[@]}"
  expect_output 0 '^the write has landed$' tunnelled_on_both_fabrics verbs_by_dlsym
  expect_carried 20000
}

case_pingpongs() {
  start_relay "${tunnel_route[@]}"
  cross tcp:18515 ibv_rc_pingpong -g "$gid_index" -n 20 -c -e -N
  expect_log client '^20 iters'
  cross tcp:18515 ibv_srq_pingpong -g "$gid_index" -n 20 -q 4 -c -e
  expect_log client '^20 iters'
  cross tcp:18515 ibv_ud_pingpong -g "$gid_index" -n 20 -s 1024 -c -e
  expect_log client '^20 iters'
  expect_carried $((2 * 20 * (2 * 4096 + 1024)))
}

case_rping() {
  start_relay "${tunnel_route[@]}"
  start server on server tunnelled rping -s -C 10 -S 5000 -V
  await_server rdma:7174
  ping_across 10 -S 5000
  expect_carried $((2 * 10 * 5000))
}

case_rstream_and_synchronous_ids() {
  start_relay "${tunnel_route[@]}"
  cross_with_rsockets_and_synchronous_ids
}

# copy_as_symbolic LIBRARY FOLDER: Ubuntu links with -Bsymbolic-functions, so that a library's calls
# to itself cannot be interposed. The flag DF_SYMBOLIC does the same to one that is already linked.
copy_as_symbolic() {
  local copy=$2/$1 section entry
  cp "$(ldconfig -p | awk -v name="$1" '$1 == name {print $NF; exit}')" "$copy"
  readelf --dynamic "$copy" >dynamic
  section=$(awk '/^Dynamic section/ {print $5}' dynamic)
  entry=$(awk '/^ 0x/ {if ($2 == "(FLAGS)") print count; count++}' dynamic)
  # The flags are DF_SYMBOLIC and DF_BIND_NOW.
  printf '\x0a' | dd of="$copy" bs=1 seek=$((section + 16 * entry + 8)) conv=notrunc status=none
  expect_match "$(readelf --dynamic "$copy")" 'FLAGS. +SYMBOLIC'
}

case_libraries_that_bind_their_own_calls() {
  local library launcher=(env "LD_LIBRARY_PATH=$OUT/symbolic")
  mkdir -p "$OUT/symbolic"
  for library in lib{ibverbs,rdmacm}.so.1; do copy_as_symbolic "$library" "$OUT/symbolic"; done
  start_relay "${tunnel_route[@]}"
  cross_with_rsockets_and_synchronous_ids "${launcher[@]}"
}

both_threads_listen() { is_listening_on_tcp 18600 && is_listening_on_tcp 18601; }

# For a wrong local key the library gives a card's status. Soft-RoCE's depends on its kernel.
comparable() {
  sed -E '/^ibrelay:/d; s/local (protection|QP operation) error/Work Request Flushed Error/' "$1.log"
}

# The relay's guest and the client share a fabric, so there the same rounds run directly. Soft-RoCE's
# own ibv_wr_* and extended CQs have faults, so only the tunnel's are used.
case_random_operations_give_what_they_give_directly() {
  local seeds side
  seeds=$(short_or_long 16 64)
  start direct_server random_verbs rxe_a plain "$seeds"
  await both_threads_listen
  start direct_client on client random_verbs rxe_a plain "$seeds" 192.0.2.1
  await_timeout=1500 finish direct_client
  finish direct_server

  start_relay "${tunnel_route[@]}" --staging-size 16k --window 8
  start server on server tunnelled random_verbs rxe_b extended "$seeds"
  on server await both_threads_listen
  start client on client tunnelled random_verbs rxe_a extended "$seeds" $server_address
  await_timeout=1500 finish client
  finish server
  expect_log direct_client '^seed ' "$seeds"
  expect_log direct_client 'remote access error' 3
  expect_log client 'local protection error'
  for side in client server; do
    comparable direct_$side >expected
    comparable $side | diff -u expected -
  done
}

case_a_limit_holds_back_a_program() {
  start_relay "${tunnel_route[@]}" --max-rate 10
  start server on server tunnelled rping -s -C 5 -V
  await_server rdma:7174
  start client on client tunnelled rping -c -a $server_address -V -v -C 5
  await has_been_held_back
  finish client any
  expect_log client '^ping data: rdma-ping-' 5
  expect_no_log client 'mismatch|^ibrelay:'
}

has_been_held_back() { ibrelay status --json | jq -e '.routes[0].throttle.waits > 0' >/dev/null; }
