# shellcheck shell=bash
# lab: --package logrotate --package apache2-utils
# also:
# The ways to rotate the log that docs/operations.md gives. The commands are read from that page.

# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

log=/var/log/ibrelay.log

# from_manual REGEX: prints the indented block of the page that has a matching line.
from_manual() {
  awk -v RS= -v wanted="$1" '/^    / && $0 ~ wanted {print; found++} END {exit found != 1}' \
    "$SOURCE_DIR/docs/operations.md" | sed 's/^    //'
}

# start_as COMMAND: a line of shell that runs the relay.
start_as() {
  mkdir -p /etc/ibrelay
  defer rm -rf /etc/ibrelay $log{,.1,.2,.2.gz}
  configure routes: "$(route main 7471 "'$back:7481'")"
  mv relay.yaml /etc/ibrelay/ibrelay.yaml
  start_server server $back:7481
  start relay bash -c "$1"
  await ibrelay ready
}

closes_in() { zcat -f "$@" | grep -c 'connection closed'; }

long_case_logrotate_rotates_the_log_of_a_supervisor_and_its_engines() {
  from_manual copytruncate >logrotate.conf
  start_as "$(from_manual '2>>')"
  start_client old $front:7471 --hold --messages 5
  await_log old '^all-established'
  ibrelay upgrade
  visit 7471 --connections 2
  await prints 2 closes_in $log
  logrotate --force --state state logrotate.conf

  # The old engine, the new one and the supervisor each write a line.
  stop old
  visit 7471
  await grep -q 'engine retired' $log
  await prints 2 closes_in $log
  expect_equal "$(closes_in $log.1*)" 2 "the number of closes in the old file"
  # A writer that kept its old offset would leave a hole of zeros.
  expect_status 1 grep -qaP '\x00' $log
  rm $log.1*
}

long_case_rotatelogs_loses_no_line() {
  local command
  command=$(from_manual rotatelogs)
  start_as "${command/%100M/4K}"
  visit 7471 --connections 10 --concurrency 2
  ibrelay upgrade
  visit 7471 --connections 10 --concurrency 2
  await prints 20 closes_in $log*
  test -s $log.1
}

journal_has() { (($(journalctl --identifier ibrelay | grep -c 'connection closed') == $1)); }

# systemd-cat connects a program to the journal in the same way as a service is connected.
long_case_the_journal_rotates_under_a_running_relay() {
  [[ -s /etc/machine-id ]] || systemd-machine-id-setup
  start journald /lib/systemd/systemd-journald
  await test -S /run/systemd/journal/stdout
  start_as 'systemd-cat -t ibrelay ibrelay run --supervise --config /etc/ibrelay/ibrelay.yaml'
  visit 7471 --connections 2
  await journal_has 2
  journalctl --rotate
  visit 7471
  await journal_has 3
  journalctl --vacuum-size 1
  journal_has 1
}
