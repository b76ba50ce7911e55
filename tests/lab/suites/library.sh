# shellcheck shell=bash
# also: connectx
# The library, its examples, and the load generator that is built on it.

example() { "$BUILD_DIR/examples/example_$1" "${@:2}"; }

# fails_with REGEX COMMAND...
fails_with() {
  expect_status 1 "${@:2}" >output 2>errors
  expect_match "$(<errors)" "$1"
}

start_bench_server() {
  start server ibrelay bench serve --listen 198.51.100.1:7500 --sleep "$@"
  await_ready server
}

bench() { ibrelay bench run --sleep --timeout 2m "$@"; }

# Prints the value of each field of that name in the JSON on standard input, on one line.
json_values() { sed -nE "s/^ *\"$1\": \"?([^\",]*).*/\1/p" | paste -sd ' '; }

case_echo_works_directly_and_through_the_relay() {
  start server "$BUILD_DIR/examples/example_echo" serve 198.51.100.1
  await_listener 7471
  expect_equal "$(example echo ask 198.51.100.1 'hello, fabric')" 'hello, fabric'
  example echo ask 198.51.100.1 ''
  start_relay --listen 192.0.2.1:7471 --to 198.51.100.1:7471
  expect_equal "$(example echo ask 192.0.2.1 'hello, relay')" 'hello, relay'
  await_log relay 'connection closed'
  expect_no_log relay abnormally
}

case_remote_counter_counts() {
  start server "$BUILD_DIR/examples/example_remote_counter" serve 192.0.2.1
  await_listener 7472
  local number
  for number in 0 1 2; do
    expect_equal "$(example remote_counter take 192.0.2.1)" "$number"
  done
}

case_remote_memory_is_written_announced_and_read() {
  start server "$BUILD_DIR/examples/example_remote_memory" serve 192.0.2.1
  await_listener 7473
  expect_equal "$(example remote_memory write 192.0.2.1 'one-sided')" 'read back: one-sided'
  finish server
  expect_log server '^written: one-sided$'
}

case_four_processes_race_on_remote_words() {
  local racer rounds total lost=0
  rounds=$(short_or_long 40 400)
  total=$((4 * rounds))
  start host library_peer host-race 192.0.2.1 7474
  await_listener 7474
  for racer in 1 2 3 4; do start "racer$racer" library_peer race 192.0.2.1 7474 "$rounds"; done
  for racer in 1 2 3 4; do
    finish "racer$racer"
    lost=$((lost + $(log_value "racer$racer" raced lost_swaps)))
  done
  finish host
  ((lost >= 3)) || fail "only $lost swaps were lost, of four with the same guess"
  expect_log host "^added=$((3 * total)) swapped=$total "
  expect_log host "$(printf 'masked_added=%04x%04x%04x%04x' $((total * 0x9001 & 0xffff)) \
    $((total * 0x9002 & 0xffff)) $((total * 0x9003 & 0xffff)) $((total * 0x9004 & 0xffff)))"
  expect_log host "$(printf 'masked_swapped=%04x%04x%04x%04x' "$rounds" "$rounds" "$rounds" "$rounds")"
  expect_log host "$(printf 'mixed=%08x%08x' "$total" $((-total & 0xffffffff)))"
}

case_stock_rdma_server_answers() {
  start server rdma_server
  await_listener 7471
  expect_equal "$(library_peer call-rdma-server 192.0.2.1 7471)" answer=16
  finish server
}

# card: rxe
case_a_device_without_xrc_says_so() {
  fails_with '^ibv_open_xrcd: Operation not supported; rxe_a has no XRC: use a Connection' \
    library_peer open-xrc rxe_a domain
}

case_bench_counts_every_message_in_each_direction() {
  start_bench_server --window 8
  local common=(--direct 198.51.100.1:7500 --connections 3 --count 40 --verify --json)
  bench "${common[@]}" --sizes 8,4099 --direction both >both.json
  expect_equal "$(json_values version <both.json)" 1
  expect_equal "$(json_values measure <both.json)" 'throughput throughput latency latency'
  expect_equal "$(json_values 'messages_to_server' <both.json)" '120 120 120 120'
  expect_equal "$(json_values 'messages_to_client' <both.json)" '120 120 120 120'
  bench "${common[@]}" --sizes 64 --direction to-client --measure throughput --window 1 >down.json
  expect_equal "$(json_values 'messages_to_server' <down.json)" 0
  expect_equal "$(json_values 'messages_to_client' <down.json)" 120
  # This one spins.
  ibrelay bench run --direct 198.51.100.1:7500 --sizes 64 --count 5 --timeout 2m
  stop server
  expect_no_log server failed
}

case_bench_compares_direct_with_relayed() {
  start_bench_server
  start_relay --listen 192.0.2.1:7471 --to 198.51.100.1:7500 --max-message-size 4KiB
  local paths=(--direct 198.51.100.1:7500 --relayed 192.0.2.1:7471) number='[0-9.]+'
  bench "${paths[@]}" --sizes 64,4k --duration 200ms --direction both --verify >tables 2>errors
  expect_match "$(<tables)" "relayed/direct.* 4KiB( +$number){5}"$'\n'
  expect_match "$(<tables)" "added p50.* 4KiB( +$number){6} +[-+]$number\$"
  expect_equal "$(<errors)" '' 'the progress without a terminal'
  expect_no_log relay abnormally

  fails_with 'throughput at 8KiB, relayed .*max_message_size' \
    bench "${paths[@]}" --sizes 64,8k --count 10
  expect_match "$(<output)" "64B?( +$number){5}"
}

case_bench_shows_progress_on_a_terminal() {
  start_bench_server
  script -qec 'ibrelay bench run --direct 198.51.100.1:7500 --sleep --sizes 64 --count 5' \
    /dev/null >screen
  expect_match "$(<screen)" '\[1/2\] throughput at 64B?, direct .*\[2/2\] latency .*p99\.9'
}

case_bench_finds_one_wrong_bit() {
  start_bench_server
  start faulty library_peer corrupt 192.0.2.1 7471 198.51.100.1 7500
  await_listener 7471
  fails_with 'at the server, a message arrived with the wrong content' \
    bench --relayed 192.0.2.1:7471 --sizes 100 --count 1 --measure latency --verify
  expect_log server 'measurement failed.*wrong content'
}

case_bench_explains_a_missing_or_unable_server() {
  fails_with 'check that a server listens on 198.51.100.1:7500' bench --direct 198.51.100.1:7500
  start_bench_server --window 4096
  fails_with 'at the server, the buffers do not fit' \
    bench --direct 198.51.100.1:7500 --sizes 4M --window 1
  bench --direct 198.51.100.1:7500 --sizes 64 --count 1 --measure latency
}

# A client shows its progress only once messages flow.
start_endless_client() {
  local command='exec ibrelay bench run --direct 198.51.100.1:7500 --sleep --sizes 64 --duration 1h'
  start "$1" script -qefc "$command" /dev/null
  await_log "$1" '%.*%'
}

case_bench_ends_survive_each_other() {
  start_bench_server
  start_endless_client doomed
  crash doomed
  await_log server 'measurement failed'
  start_endless_client survivor
  crash server
  finish survivor 1
  expect_log survivor 'ibrelay: throughput at 64B?, direct '
}
