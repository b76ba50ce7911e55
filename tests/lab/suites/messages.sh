# shellcheck shell=bash
# lab: --card connectx
# also: rxe direct
# The data path of a `messages` route.
# shellcheck source=../lib/checked.sh
source "$SOURCE_DIR/tests/lab/lib/checked.sh"
# shellcheck source=../lib/relay.sh
source "$SOURCE_DIR/tests/lab/lib/relay.sh"

# through_relay PROGRAM OPTION...: runs a perftest program at both ends.
through_relay() {
  start_route
  start server dial_after_listen "$@" -R -d rxe_b -p 7472
  await_listener 7472
  start client dial_after_listen "$@" -R -p 7471 192.0.2.1
  finish client
  finish server
  # One connection to agree on terms, and one to measure.
  await_log relay 'connection closed' 2
  stop relay
}

case_ib_send_bw() {
  # After an event, perftest polls for 16 completions and then waits again, so more could hang it.
  through_relay ib_send_bw -e -s 65536 -n 200 -t 16
  expect_log client '^ 65536 +200 '
  expect_log server '^ 65536 +200 '
}

case_ib_send_bw_both_ways() {
  through_relay ib_send_bw -e -b -s 4096 -n 1000
  expect_log client '^ 4096 +1000 '
}

# With -e it can take a receive's event for its send's, and then overruns its own CQ.
case_ib_send_lat() {
  through_relay ib_send_lat -s 64 -n 20
  expect_log client '^ 64 +20 '
}

case_rdma_client() {
  start_route
  start server rdma_server -s 198.51.100.1 -p 7472
  await_listener 7472
  start client rdma_client -s 192.0.2.1 -p 7471
  finish client
  finish server
  expect_log client 'end 0'
  expect_clean_end 1
}

case_ucmatose() {
  start_route
  start server ucmatose -b 198.51.100.1 -p 7472 -c 4 -C 20 -S 1000
  await_listener 7472
  start client ucmatose -s 192.0.2.1 -p 7471 -c 4 -C 20 -S 1000
  finish client
  finish server
  expect_log client 'data transfers complete'
  expect_clean_end 4
}

# expect_one_sided PROGRAM
expect_one_sided() {
  start_route
  start server dial_after_listen "$1" -R -d rxe_b -p 7472 -n 5
  await_listener 7472
  start client dial_after_listen "$1" -R -p 7471 -n 5 192.0.2.1
  await_log relay "$abnormal_close.*one-sided.*ib_send_bw -R"
  finish client any
  expect_log client 'Completion with error'
}

case_ib_write_bw_is_refused_with_a_reason() { expect_one_sided ib_write_bw; }
long_case_ib_read_bw_is_refused_with_a_reason() { expect_one_sided ib_read_bw; }
long_case_ib_atomic_bw_is_refused_with_a_reason() { expect_one_sided ib_atomic_bw; }

case_rsockets_programs_are_rejected_with_a_reason() {
  start_route
  expect_failure rstream -s 192.0.2.1 -p 7471
  expect_failure riostream -s 192.0.2.1 -p 7471
  expect_failure rcopy /etc/passwd 192.0.2.1:/dev/null -p 7471
  await_log relay 'rejected.*one_sided.*rsockets' 3
}

verify_with_window() {
  local size=16384 each
  each=$(short_or_long 500 2500)
  start_route --window "$1" --max-message-size "$size"
  # Soft-RoCE sends all that is in flight again after each pause. On Linux 6.1 it does so ahead of
  # every program, so a burst that outlasts the pause starves the receiver for good.
  local pacing=(--depth $(($1 + 1)))
  # The relay has a whole window in flight to each peer.
  (($1 < 16)) || pacing=(--depth 16 --rnr-timer 0)
  start_server server $back --connections 8 "${pacing[@]}"
  start_client client $front --connections 8 "${pacing[@]}" --messages "$each" --max-size "$size"
  await_timeout=1500 finish client
  finish server
  expect_equal "$(total_of server received) $(total_of client received)" \
    "$((8 * each)) $((8 * each))"
  expect_clean_end 8
}

case_mixed_messages_with_a_window_of_1() { verify_with_window 1; }
long_case_mixed_messages_with_a_window_of_2() { verify_with_window 2; }
long_case_mixed_messages_with_a_window_of_128() { verify_with_window 128; }

start_blind_relay() {
  # A ConnectX would put a payload of up to 32 bytes in its completion, for libmlx5 to copy out.
  start relay env "$@" MLX5_SCATTER_TO_CQE=0 LD_PRELOAD="$BUILD_DIR/tests/lab/bin/hide_buffers.so" \
    ibrelay run --listen $front --to $back --window 16 --min-window 16 --max-message-size 64KiB
  await_ready relay
}

case_zero_copy() {
  start_blind_relay
  start_server server $back --connections 2
  start_client client $front --connections 2 --messages 500 --max-size 65536
  finish client
  finish server
  # Each connection's slots, both ways, on each of two devices.
  local hidden
  hidden=$(awk -F= '/^hide_buffers: hidden/ {sum += $2} END {print sum + 0}' relay.log)
  ((hidden >= 2 * 2 * 2 * 16 * 65536)) || fail "only $hidden bytes were hidden"
  expect_clean_end 2
}

case_zero_copy_check_catches_one_byte_read() {
  start_blind_relay HIDE_BUFFERS_PEEK=1
  start_server server $back
  start_client client $front
  finish relay $((128 + $(kill -l SEGV)))
}

case_stalled_receiver_stops_only_its_own_sender() {
  # Larger than the receiver's queue, so that several sends wait: Linux 6.1 times a lone one out.
  start_route --window 32
  start_server server $back --connections 2 --stall 1 --depth 16 --rnr-timer 0
  start_client stalled $front --messages 1000 --replies 0
  await has_reached stalled sent $((16 + 1))
  start_client other $front --messages 1000
  finish other
  pause 20
  # What the receiver and the relay have room for, less any of a batch that was taken in part.
  (($(progress_of stalled sent) <= 16 + 32)) || fail "the stalled sender was not held up"
  signal server USR2
  finish stalled
  finish server
  expect_clean_end 2
}

pins_more_than() { (($(status_of relay VmPin) > $1)); }

case_only_a_busy_connection_pins_its_window() {
  start_route
  start_server server $back --connections 9 --stall 9 --depth 16 --rnr-timer 0
  start_client idle $front --connections 8 --messages 0 --replies 0 --hold
  await_log idle '^all-established'
  local idle_kib
  idle_kib=$(status_of relay VmPin)
  # Whole windows, on two devices, would be 16 MiB for each.
  ((idle_kib <= 8 * 16384 / 8)) || fail "8 idle connections pin $idle_kib KiB"
  start_client busy $front --messages 200 --replies 0
  await pins_more_than $((idle_kib + 2 * 4096))
  signal server USR2
  finish busy
  stop idle
  finish server
  await relay_has_no_connection
  expect_equal "$(status_of relay VmPin)" 0 "the KiB still pinned"
  expect_clean_end 9
}

case_client_that_disconnects_at_once_loses_nothing() {
  start_route --window 128 --max-message-size 4KiB
  start_server server $back --connections 4 --stall 4 --depth 2 --repost-delay 5
  start_client client $front --connections 4 --messages 120 --replies 0
  finish client
  expect_equal "$(progress_of server received)" 8 "what arrived before the disconnect"
  signal server USR2
  finish server
  expect_equal "$(total_of server received)" 480
  expect_clean_end 4
}

case_server_that_disconnects_at_once_loses_nothing() {
  start_route --window 128 --max-message-size 4KiB
  start_server server $back --connections 20
  start_client client $front --connections 20 --messages 0 --replies 60 --server-closes \
    --depth 2 --repost-delay 5
  finish server
  finish client
  expect_equal "$(total_of client received)" 1200
  expect_clean_end 20
}

case_200_connections_need_several_completion_queues() {
  # A busy guest drops some of 200 disconnect requests, and a probe could fail before the resend.
  start_route --window 256 --max-message-size 1KiB --connect-timeout 50s --keepalive off
  start_server server $back --connections 200 --wait
  start_client client $front --connections 200 --max-size 1024 --wait \
    --messages "$(short_or_long 40 300)"
  await_log client '^all-established'
  await_log server '^all-established'
  # Two workers start with one on each of two devices.
  expect_match "$(relay_resources)" ' qp=400 cq=([5-9]|[0-9]{2,}) '
  signal client USR2
  signal server USR2
  await_timeout=900 finish client
  finish server
  expect_clean_end 200
}

start_bystander() {
  start_client bystander $front --until-signal --pace 250 --max-size 1000
  await_traffic bystander 2
}

# send_when_established [OPTION]...: a first message can overtake the end of the connect. If it
# breaks the connection then, the server sees a rejection and not a close.
send_when_established() {
  local before
  before=$(count_log server '^established')
  start_client client $front --wait "$@"
  await_log client '^established'
  await_log server '^established' $((before + 1))
  signal client USR2
}

case_oversized_message_closes_only_its_connection() {
  start_route --max-message-size 5000
  start_server server $back
  start_bystander
  lab_peer connect $front --size 0 --size 5000
  send_when_established --size 5001 --replies 0
  finish client 3
  await_log relay "$abnormal_close.*max_message_size"
  await_log server '^ended stream=broken sent=0 received=0 '
  await_traffic bystander 2
  stop bystander
  expect_equal "$(count_log relay "$abnormal_close")" 1
}

case_receiver_with_small_buffers_is_named() {
  start_route
  start_server server $back --buffer-size 1000
  start_bystander
  send_when_established --size 1000 --size 1001 --messages 1000 --replies 0
  finish client 3
  await_log relay "$abnormal_close.*the server's receive buffer"
  await_log server '^ended stream=broken sent=0 received=1 '
  await_traffic bystander 2
  stop bystander
}

case_sigterm_delivers_every_completed_send() {
  start_route
  start_server server $back --connections 4
  start_client client $front --connections 4 --until-signal
  await_log client '^all-established'
  await_traffic client 1000
  stop relay
  finish client 3
  finish server 3
  (($(total_of server received) >= $(total_of client sent))) || fail "the server missed some"
  (($(total_of client received) >= $(total_of server sent))) || fail "the client missed some"
}

cpu_ticks() {
  local fields
  read -ra fields <"/proc/$(pid_of relay)/stat"
  echo $((fields[13] + fields[14]))
}

case_idle_relay_sleeps_and_wakes() {
  local seconds before used
  seconds=$(short_or_long 5 60)
  start_route --window 4
  start_server server $back --connections 8 --wait
  start_client client $front --connections 8 --messages 1 --wait
  await_log server '^all-established'
  before=$(cpu_ticks)
  pause "$seconds"
  used=$(($(cpu_ticks) - before))
  echo "$used of $((seconds * 100)) ticks"
  # A spinning thread would take every tick.
  ((used <= seconds * 10)) || fail "the idle relay used $used of $((seconds * 100)) ticks"
  signal client USR2
  await has_reached server received 8
  signal server USR2
  finish client
  finish server
  expect_clean_end 8
}

failed_qps_are() { [[ $(rdma resource show qp pid "$(pid_of relay)" | grep -c 'state ERR') == "$1" ]]; }

case_full_queues_fail_together_while_polling_pauses() {
  start_route --window 128 --max-message-size 1KiB --max-connections 16
  start_server server $back --stall 16 --rnr-timer 28
  start_client client $front --connections 16 --stall 16 --rnr-timer 28 --until-signal \
    --max-size 1024
  await_log client '^all-established'
  # The 16 that each receiver takes give credit back only if one of them ends a batch.
  await has_reached client sent $((16 * 128))
  await has_reached server sent $((16 * 128))
  dmesg --clear
  signal relay STOP
  crash client
  crash server
  await failed_qps_are 32
  signal relay CONT
  await_log relay "$abnormal_close" 16
  await relay_has_no_connection
  expect_no_log relay 'device failed'
  # That is how Soft-RoCE reports a CQ that overran.
  expect_lacks 'queue full' dmesg
  start_server server $back
  lab_peer connect $front --connections 16 --max-size 1024
}
