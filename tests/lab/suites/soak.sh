# shellcheck shell=bash
# lab: --cpus 2 --card connectx
# also: rxe mixed
# `ibrelay bench selftest --soak` passes on a sound relay, and fails on a faulty one.

# shellcheck source=../lib/soak.sh
source "$SOURCE_DIR/tests/lab/lib/soak.sh"

soak=(ibrelay bench selftest --timeout 2m --soak)
one_port=(--address 192.0.2.1)

# expect_whole_rounds NAME DATA_PATH: each event has happened, and each kill cut the lasting
# connections.
expect_whole_rounds() {
  expect_log "$1" "^$2( +[1-9][0-9]*){3} +[0-9.]+ m?s +rxe_a:1 on $2, rxe_b:1 on "
  expect_log "$1" "^$2 +messages +[0-9]+ +([2-9]|[1-9][0-9]+) +[0-9]+ +[1-9]"
  expect_log "$1" "^$2 +tunnel$every_operation"
}

long_case_it_passes() {
  mkdir -m 777 tmp
  ulimit -l $((256 * 1024))
  TMPDIR=$PWD/tmp as_user "${soak[@]}" "$(short_or_long 1s 5m)" | tee soak.log
  expect_log soak '^ibrelay [0-9.]+, Linux '
  expect_log soak '^rxe_[ab]: vendor .*, firmware ' 2
  expect_log soak '^Soak with --soak .* --seed [0-9]+ '
  expect_whole_rounds soak verbs
  if [[ $(card_of port_a) == connectx ]]; then
    expect_whole_rounds soak mlx5
  else
    expect_log soak '^data_path: mlx5: not run'
  fi
  expect_log soak '^Passed'
  expect_nothing_left
}

long_case_one_port_has_no_tunnel() {
  "${soak[@]}" 1s "${one_port[@]}" | tee soak.log
  expect_log soak '^tunnel: not run'
  expect_log soak '^verbs +messages'
  expect_log soak '^Passed'
}

# expect_to_find DAMAGE REGEX [OPTION]...
expect_to_find() {
  start "$1" env "DAMAGE=$1" "LD_PRELOAD=$BUILD_DIR/tests/lab/bin/damage_relayed.so" \
    ibrelay bench selftest --soak 1s --timeout "${timeout:-2m}" "${@:3}"
  await_timeout=300 finish "$1" 1
  expect_log "$1" '^FAILED after '
  expect_log "$1" "^  $2"
}

long_case_wrong_or_lost_data_fails_it() {
  local message='messages connection .*: a message'
  expect_to_find bit "$message arrived with the wrong content .*byte 19999 of" "${one_port[@]}"
  expect_to_find loss "$message was lost" "${one_port[@]}"
  expect_to_find write 'tunnel connection .*server.*: an RDMA write left the wrong content .* is 0x00'
  expect_to_find read 'tunnel connection .*client.*: an RDMA read returned the wrong content .* is 0x00'
  expect_to_find atomic 'tunnel connection .*: an atomic operation returned the wrong value'
}

long_case_a_crash_that_it_did_not_cause_fails_it() {
  expect_to_find crash '(the relay logged error: engine failed|messages .*no engine was killed)' "${one_port[@]}"
}

long_case_a_frozen_engine_fails_it() {
  timeout=30s expect_to_find freeze '.*(did not move both ways within|nothing arrived for) 30s' "${one_port[@]}"
  await has_no_ibrelay
}

long_case_the_report_outlives_its_reader() {
  # Ctrl-C goes to the whole process group, and so ends tee as well.
  start_soak setsid bash -c "trap : INT; ${soak[*]} 1h | tee report.txt"
  kill -s INT -- "-$(pid_of soak)"
  finish soak any
  expect_log soak '^Interrupted after '
  expect_nothing_left
}

long_case_its_processes_die_with_it() {
  start_soak "${soak[@]}" 1h
  crash soak
  await has_no_ibrelay
}
