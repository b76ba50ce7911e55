# shellcheck shell=bash
# lab: --three --cpus client=2 --package open-iscsi --card a=connectx
# iSER between open-iscsi and Linux's target, which have no route to each other.

# shellcheck source=../lib/checked.sh
source "$SOURCE_DIR/tests/lab/lib/checked.sh"
# shellcheck source=../lib/iscsi.sh
source "$SOURCE_DIR/tests/lab/lib/iscsi.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"

front=192.0.2.1:3260 back=198.51.100.2:3260
iqn=iqn.2014-08.org.example:disk
store=/dev/mapper/store
group=$lio/iscsi/$iqn/tpgt_1

set_up_server() {
  ip address add 198.51.100.4/24 dev port_b
  modprobe dm-mod
  dmsetup create store --noudevsync --table "0 131072 linear $(ram_disk 64M) 0"
  dmsetup mknodes store
  iscsi_target $iqn $back 198.51.100.4:3260
  iscsi_export $iqn $store
  # Both ends would then send Data-Out, unless the relay talks them out of it.
  echo No >"$group/param/InitialR2T"
}

suite_setup() {
  start server on server set_up_server
  on client iscsi_start_initiator
  expect_failure on client ip route get ${back%:*}
  finish server
}

expect_no_fault() { expect_no_log relay 'abnormally|rejected'; }

log_out() { iscsiadm --mode node --logoutall all >/dev/null 2>&1 || true; }

# log_in: sets `disk`.
log_in() {
  defer on client log_out
  on client iscsi_node $iqn $front --login
  disk=$(on client await iscsi_disk)
}

stored_checksum() { dd if=$store bs=1M count=3 iflag=direct status=none | cksum; }

# set_store suspend|resume
set_store() { dmsetup "$1" --noudevsync --nolockfs store; }

relay_has() { ibrelay status --json | jq -e ".routes[0] | $1" >/dev/null; }

case_discovery_login_and_data() {
  start_relay --config "$SOURCE_DIR/config/iser.yaml"
  expect_equal "$(on client iscsi_discover ${front%:*} | xargs)" \
    "$front,1 $iqn 192.0.2.1:3261,1 $iqn" "the portals"
  log_in
  on client verify_with_fio "$disk" "$(short_or_long 2 16)"
  on client write_pattern "$disk"
  on client check_discard "$disk"
  # A fault that reading undoes would hide from the initiator.
  expect_match "$(on client cksum /tmp/pattern)" "^$(on server stored_checksum) "
  on client iscsi_node $iqn $front --logout
  await_log relay 'connection closed' 2
  expect_equal "$(count_log relay 'connection closed')" 2 "the number of closes"
  expect_no_fault
}

case_health_check_leaves_nothing_at_the_target() {
  on server dmesg --clear
  start_relay --listen $front --to $back --to ${back%:*}:3269 --protocol iser --allow 192.0.2.0/24 \
    --clustered true \
    --check '{interval: 2s, rise: 1, fall: 1}'
  await relay_has '[.backends[].health] == ["up", "down"]'
  pause 4
  stop relay
  expect_no_log relay 'cannot check'
  on server dmesg >kernel.log
  no_match -i 'iser|iscsi' kernel.log || fail "the target logged the checks"
}

# Far more commands than the depth, and far more data than the staging.
long_case_smallest_limits_and_a_restart() {
  local options=(--listen "$front" --to "$back" --protocol iser --allow 192.0.2.0/24 --max-queue-depth 3
    --staging-size 512KiB --stop-timeout 100s --close-timeout 100s)
  start_relay "${options[@]}"
  expect_equal "$(on client iscsi_discover ${front%:*} | xargs)" \
    "$front,1 $iqn 198.51.100.4:3260,1 $iqn" "the portals"
  expect_log relay 'lists 198.51.100.4:3260, which has no route'
  log_in
  defer on server set_store resume
  on server set_store suspend
  start fio on client verify_with_fio "$disk" "$(short_or_long 2 16)"
  await relay_has '.commands.outstanding == 3'
  signal relay TERM
  await_log relay stopping
  on server set_store resume
  finish relay
  expect_no_fault
  start_relay "${options[@]}"
  finish fio
  relay_has '.staging.pushed_bytes > 1000000'
  expect_no_fault
}

# The target never answers a command that it has aborted, and the initiator reuses its tag.
long_case_aborted_command_frees_its_place() {
  start_relay --listen $front --to $back --protocol iser --allow 192.0.2.0/24 --max-queue-depth 2
  on client iscsi_discover ${front%:*}
  log_in
  on client write_pattern "$disk"
  on client shorten_timeout "$disk"
  defer on server set_store resume
  on server set_store suspend
  start reader on client expect_pattern "$disk"
  on server await target_has_logged 'ABORT_TASK: Found referenced'
  on server set_store resume
  finish reader
  on server target_has_logged 'ABORT_TASK: Sending TMR_FUNCTION_COMPLETE'
  await relay_has '.staging.bytes_in_use == 0'
  expect_equal "$(count_log relay 'connection closed')" 1 "the number of closes"
  expect_no_fault
}

shorten_timeout() { echo 2 >"/sys/block/${1##*/}/device/timeout"; }
target_has_logged() { [[ $(dmesg) == *"$1"* ]]; }

# add_targets COUNT: each takes some 260 bytes of a discovery response.
add_targets() {
  local number
  for ((number = 0; number < $1; number++)); do
    iscsi_target "$(printf '%s-%0180d' $iqn $number)" $back
  done
}

remove_targets() {
  local target
  for target in "$lio/iscsi/$iqn"-*; do rmdir "$target"{/tpgt_1/np/$back,/tpgt_1,}; done
}

long_case_discovery_in_several_parts() {
  defer on server remove_targets
  on server add_targets 40
  start_relay --listen $front --to $back --protocol iser --allow 192.0.2.0/24
  # Linux's target repeats an entry where it divides the list.
  on client iscsi_discover ${front%:*} | uniq >portals.log
  expect_equal "$(count_log portals "^$front,1 $iqn")" 41 "the number of targets"
  expect_no_fault
}
