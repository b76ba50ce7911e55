# shellcheck shell=bash
# lab: --three --cpus client=2
# `ibrelay limit` and `client_limits`, while the kernel's NVMe host reads and writes without a pause.

# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

nqn=nqn.2014-08.org.example:disk
host=nqn.2014-08.org.example:busy

offer_disk() {
  nvme_export $nqn "$(ram_disk 64M)"
  nvme_listen 1 198.51.100.2:4420 $nqn
}

suite_setup() { on server offer_disk; }

# configure_disks NAME [KEYS]
configure_disks() {
  configure routes: "- {name: $1, protocol: nvme-of, listen: $front, to: 198.51.100.2," \
    "  allow: 192.0.2.0/24${2:+, $2}}"
}

# Writes blocks of 8 KiB over two queues, and verifies them, until it is stopped.
hammer() {
  exec fio --name=hammer --filename="$(nvme_namespace $nqn)" --size=16m --offset_increment=16m \
    --numjobs=2 --cpus_allowed=0,1 --cpus_allowed_policy=split --thread --group_reporting \
    --direct=1 --ioengine=libaio --iodepth=4 --rw=randwrite --bs=8k --verify=crc32c \
    --verify_backlog=32 --verify_fatal=1 --verify_state_save=0 --time_based --runtime=1h
}

# Prints the host's own count of completed reads and writes, and its time in microseconds.
host_count() {
  local controller counts
  controller=$(nvme_controller $front:4420 $nqn)
  read -ra counts <"$controller"/nvme*n1/stat
  echo $((counts[0] + counts[4])) "${EPOCHREALTIME/./}"
}

# Prints how many commands the host completes in a second.
host_rate() {
  local before after
  read -ra before < <(host_count)
  pause 4
  read -ra after < <(host_count)
  echo $(((after[0] - before[0]) * 1000000 / (after[1] - before[1])))
}

# expect_rate LEAST MOST WHEN
expect_rate() {
  local rate
  rate=$(on client host_rate)
  echo "$3: $rate commands a second"
  ((rate >= $1 && rate <= $2)) || fail "$3, $rate commands a second are not from $1 to $2"
}

# expect_held_to RATE WHEN: the eight commands in flight when the count starts may add two a second.
# A busy machine can slow the host at any time, so the lower bound is loose.
expect_held_to() { expect_rate $(($1 / 2)) $(($1 + 2)) "$2"; }

# expect_free WHEN: the host is faster than any limit of this suite would let it be.
expect_free() { expect_rate 30 1000000 "$1"; }

start_hammering() {
  start_relay --supervise --config relay.yaml
  defer on client nvme disconnect-all
  on client nvme_attach $front:4420 $nqn --hostnqn $host
  start fio on client hammer
  await status_is '.routes[0].commands.count.read > 32'
}

stop_hammering() {
  is_running fio || fail "fio has ended: $(<fio.log)"
  stop fio any
  expect_log fio 'err= 0'
}

long_case_a_limit_holds_at_once_and_lasts_like_a_drain() {
  configure_disks disks
  start_hammering
  expect_free 'with no limit'
  expect_output 0 'applies to 0 open' ibrelay limit --client 192.0.2.99 --max-rate 1
  expect_free 'with a limit for another client'

  # That is 20 commands of 8 KiB a second.
  expect_output 0 'applies to 3 open' ibrelay limit --client 192.0.2.0/28 --max-bandwidth 1.33Mbit
  expect_held_to 20 'with a limit for its subnet'
  expect_output 0 'applies to 3 open' ibrelay limit --host $host --route disks --max-rate 12
  expect_held_to 12 'with a limit for its NQN'
  ibrelay status >status.log
  expect_log status "^$host +disks +12$"
  expect_log status ' 1.3 Mb/s, 12 msg/s ' 3

  configure_disks reloaded
  ibrelay reload
  expect_held_to 12 'after a reload'

  configure_disks upgraded
  ibrelay upgrade
  expect_output 0 "$host +upgraded +12" ibrelay limit --host $host
  expect_held_to 12 'in the old engine'
  expect_output 0 'applies to 3 open' ibrelay limit --client 192.0.2.0/28 --max-bandwidth 400kbit
  expect_held_to 6 'in the old engine, with a lower limit'
  expect_no_log relay abnormally
  ibrelay limit --client 192.0.2.0/28 --clear

  ibrelay upgrade --deadline 1s
  await status_is '(.engines | length) == 1 and .storage_clients[0].commands.count.write > 0'
  expect_held_to 12 'in the new engine'

  ibrelay limit --host $host --route upgraded --max-rate 6
  kill -KILL "$(log_value relay 'engine started' pid)"
  await_log relay 'engine started' 4
  await status_is '.storage_clients[0].commands.count.write > 0'
  expect_held_to 6 'after a crash'
  expect_status_is '[.limited_clients[] | [.client, .host, .max_rate]] ==
    [["192.0.2.99/32", "", 1], ["", "'$host'", 6]] and .routes[0].throttle.overdue == 0'

  expect_output 0 '^cleared' ibrelay limit --clear
  expect_free 'after the limits were cleared'
  expect_output 0 'has set no limit' ibrelay limit
  expect_log relay "operator command command=limit route=disks host=$host max_rate=12"
  stop_hammering
}

long_case_the_file_names_a_host_and_a_command_overrides_it() {
  configure_disks disks "max_rate_per_client: 6, client_limits: {host: '$host', max_rate: 20}"
  start_hammering
  expect_held_to 20 "with the file's limit for its NQN"
  ibrelay limit --client 192.0.2.2 --max-rate off
  expect_free 'with that limit lifted'
  ibrelay limit --client 192.0.2.2 --clear
  configure_disks disks "max_rate_per_client: 6, client_limits: {host: '$host-2', max_rate: 20}"
  ibrelay reload
  expect_held_to 6 "with the route's limit for each client"
  stop_hammering
  expect_no_log relay abnormally
}
