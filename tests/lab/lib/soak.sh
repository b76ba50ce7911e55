# shellcheck shell=bash
# `ibrelay bench selftest --soak` in the background, under the name "soak".

# A row of the report, from its count of connections on, with at least one of each operation.
# shellcheck disable=SC2034 # the suites use it
every_operation=' +[0-9]+ +[0-9]+ +0( +[1-9][0-9]*){4} '

soak_status() { ibrelay status --json --admin-socket "$PWD"/tmp/ibrelay-*/admin.sock; }

soak_is_busy() {
  is_running soak || fail "the soak has ended"
  soak_status 2>/dev/null | jq -e '.routes | length > 0 and all(.from_client.messages > 300)' >/dev/null
}

# start_soak COMMAND...: runs it with a TMPDIR of its own, and waits until every route has traffic.
start_soak() {
  mkdir -p tmp
  # A shell starts its background jobs with SIGINT ignored.
  start soak env --default-signal=INT "TMPDIR=$PWD/tmp" "$@"
  await soak_is_busy
  # The peers tell the soak their counts four times a second.
  pause 1
}

# Zombies are left out, because the guest's init may never reap them.
has_no_ibrelay() { [[ -z $(pgrep --runstates D,R,S,T '^ibrelay') ]]; }

expect_nothing_left() {
  local files
  await has_no_ibrelay
  files=$(ls -A tmp)
  expect_equal "$files" '' "what the soak left in TMPDIR"
}
