# shellcheck shell=bash
# lab: --three --guest near=a:192.0.2.3 --management
# also: connectx
# fixtures: conda_forge
# Jobs outlive the maintenance of a relay. The guest "near" is on the client's fabric.
# shellcheck source=../lib/site.sh
source "$SOURCE_DIR/tests/lab/lib/site.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/open_mpi.sh
source "$SOURCE_DIR/tests/lab/lib/open_mpi.sh"

suite_setup() { set_up_site; }

# start_waiting_job HOST,HOST...: its ranks open their devices, and send nothing until release_job.
start_waiting_job() {
  local ranks
  IFS=, read -ra ranks <<<"$1"
  rm -f "$OUT/go"
  start_open_mpi "$1" "$OUT/go"
  await_log job '^rank [0-9]+ waits' ${#ranks[@]}
}

# release_job RANKS
release_job() {
  : >"$OUT/go"
  expect_right_results job "$1"
}

# expect_unpaired COUNT STATE [OPTION]...: the relay has so many processes, and none has a pair.
expect_unpaired() {
  await status_is ".processes | length == $1 and all(.state == \"$2\" and .pairs == 0)" "${@:3}"
}

expect_new_processes_to_be_turned_away() {
  expect_error 'ibrelay: .*drain' on client tunnelled rdma_client -s $server_address
  expect_log relay 'connection rejected.*reason=draining'
}

long_case_near_peers_need_no_relay() {
  local pingpong=(ibv_rc_pingpong -g "$gid_index" -n 20 -c -e) name
  publish_relay "${tunnel_route[@]}"
  start near on near tunnelled "${pingpong[@]}"
  on near await is_listening_on_tcp 18515
  start client on client tunnelled "${pingpong[@]}" near
  for name in client near; do
    finish $name
    expect_log $name '^20 iters'
    expect_equal "$(count_log $name '^ibrelay:')" 1 "the number of $name's warnings"
  done
  expect_no_log near 'invalid data'

  start near on near tunnelled rdma_server
  on near await_listener 7471
  on client tunnelled rdma_client -s 192.0.2.3
  finish near
}

packets_sent() { rdma --json statistic show link mlx5_0/1 | jq -e '.[0].sent_pkts'; }

# Only Soft-RoCE has the counter which shows that UCX did not fall back to TCP.
# card: rxe
long_case_a_near_job_needs_no_relay() {
  local before after
  publish_relay "${tunnel_route[@]}"
  before=$(on client packets_sent)
  start_open_mpi client,near
  expect_right_results job 2
  after=$(on client packets_sent)
  (((after - before) * 4096 >= bytes_between_two_ranks / 2)) ||
    fail "the client's port sent only $((after - before)) packets"
}

long_case_links_come_up_when_the_relay_returns() {
  publish_relay "${tunnel_route[@]}"
  start_waiting_job client,near,server
  expect_equal "$(count_log job '^ibrelay:')" 3 "the number of warnings"
  start_relay "${tunnel_route[@]}"
  expect_unpaired 3 linked
  release_job 3
  expect_carried $bytes_between_two_ranks
}

long_case_a_job_connects_after_a_drain_of_the_only_relay() {
  start_site_relay
  start_waiting_job client,server
  expect_unpaired 2 linked
  start drain ibrelay drain --wait
  expect_unpaired 2 draining
  expect_output 0 'JOB .*client .*checked_job' ibrelay status
  expect_new_processes_to_be_turned_away
  is_running drain || fail "the drain did not wait for the job"
  release_job 2
  expect_no_log job '^ibrelay:'
  finish drain
  expect_carried $bytes_between_two_ranks
}

long_case_a_job_connects_after_a_drain_and_an_upgrade() {
  start_site_relay --supervise
  start_waiting_job client,server
  expect_unpaired 2 linked
  ibrelay drain
  ibrelay upgrade
  expect_new_processes_to_be_turned_away
  release_job 2
  expect_no_log job '^ibrelay:'
  await_log relay 'engine retired'
  expect_carried $bytes_between_two_ranks
}

long_case_a_job_connects_after_an_upgrade() {
  start_site_relay --supervise
  start_waiting_job client,server
  expect_unpaired 2 linked
  expect_output 0 'takes all new connections' ibrelay upgrade
  release_job 2
  expect_no_log job '^ibrelay:'
  await_log relay 'engine retired'
  expect_carried $bytes_between_two_ranks
}

# With four ranks there are enough pairs that some would choose each relay.
long_case_new_pairs_avoid_a_drained_relay() {
  start_site_relay
  start_second_relay 192.0.2.1:7480 198.51.100.1:7480
  start_waiting_job client,client,server,server
  expect_unpaired 4 linked --admin-socket "$PWD/second"
  expect_unpaired 4 linked
  # A process that has another relay lets go of this one, so the drain ends while the job runs.
  start drain ibrelay drain --wait
  finish drain
  release_job 4
  expect_no_log job '^ibrelay:'
  expect_carried $((2 * bytes_between_two_ranks)) second
  stop relay
  expect_equal "$(carried_bytes)" 0 "what the drained relay carried"
}
