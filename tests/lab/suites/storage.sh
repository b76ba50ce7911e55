# shellcheck shell=bash
# lab: --three --guest relay2=a:192.0.2.3,b:198.51.100.3 --cpus client=2
# lab: --package nfs-kernel-server
# The staged protocols, between stock clients and servers that have no route to each other.

# shellcheck source=../lib/checked.sh
source "$SOURCE_DIR/tests/lab/lib/checked.sh"
# shellcheck source=../lib/blocks.sh
source "$SOURCE_DIR/tests/lab/lib/blocks.sh"
# shellcheck source=../lib/nfs.sh
source "$SOURCE_DIR/tests/lab/lib/nfs.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"

front=192.0.2.1 back=198.51.100.2 second_back=198.51.100.4 clients=192.0.2.0/24
nqn=nqn.2014-08.org.example:disk
export_folder=/srv/export

set_up_server() {
  ip address add $second_back/24 dev port_b
  nvme_export $nqn "$(ram_disk 512M)"
  nvme_listen 1 $back:4420 $nqn
  nvme_listen 2 $second_back:4420 $nqn
  nvme_refer 1 $second_back:4420
  nvme_refer 2 $back:4420
  nfs_serve $export_folder 198.51.100.0/24
  make_slow_disk
}

suite_setup() {
  start server on server set_up_server
  on client modprobe -a nvme-rdma ext4 rpcrdma nfsv4
  expect_failure on client ip route get $back
  finish server
}

# relay_for PROTOCOL [OPTION]...: the ports are left to the protocol.
relay_for() {
  start_relay --listen $front --to $back --allow $clients --source 198.51.100.1 --protocol "$@"
}

expect_no_fault() { expect_no_log relay 'abnormally|rejected'; }

# rping

check_rping() {
  local smallest size
  smallest=$(rping -S 1 2>&1 | sed -nE 's/.*valid range is ([0-9]+).*/\1/p' || true)
  expect_match "$smallest" '^[0-9]+$'
  for size in "$smallest" 64 65535; do
    start server on server rping -s -a $back -S "$size"
    on server await_listener 7174
    start client on client rping -c -a $front -S "$size" -C "$(short_or_long 10 100)" -V
    finish client
    expect_no_log client 'mismatch|error|fail'
    finish server any
  done
  await_log relay 'connection closed' 3
  expect_no_fault
}

case_rping_in_smallest_staging() {
  relay_for rping --staging-size 64KiB
  check_rping
}

long_case_rping() {
  relay_for rping
  check_rping
}

# NVMe

host_resends() {
  # The emulated cards have no such fault, so their resends excuse nothing.
  [[ $(card_of port_a) == rxe ]] || { echo 0 && return; }
  on client cat /sys/class/infiniband/rxe_a/ports/1/hw_counters/completer_retry_err
}

# expect_closes COUNT: Linux's host on Soft-RoCE can fail its own QP when it has to resend, with no
# relay too, and a starved guest acknowledges late enough for that. Only then may there be more.
expect_closes() {
  local resends
  expect_no_fault
  resends=$(host_resends)
  if ((resends == resends_at_attach)); then
    expect_equal "$(count_log relay 'connection closed')" "$1" "the number of closes"
  else
    echo "the host has resent, and may have reconnected"
    expect_equal "$(count_log relay 'connection closed')" \
      "$(count_log relay 'connection closed.*reason=client_disconnected')" "the host's closes"
  fi
}

# attach [OPTION]...: sets `disk` and `controller`.
attach() {
  resends_at_attach=$(host_resends)
  defer on client nvme_detach "$nqn"
  on client nvme_attach $front:4420 "$nqn" "$@"
  disk=$(on client nvme_namespace "$nqn")
  controller=$(on client nvme_controller $front:4420 "$nqn")
}

# expect_setting FILE VALUE: in the controller's folder on the host.
expect_setting() { expect_equal "$(on client cat "$controller/$1")" "$2" "$1"; }

# The target writes past the device's page cache, so this must read past it.
stored_checksum() {
  dd if="$(<"$nvmet/subsystems/$nqn/namespaces/1/device_path")" bs=1M count=3 iflag=direct \
    status=none | cksum
}

unmount_if_mounted() { ! mountpoint --quiet "$1" || umount "$1"; }

# check_nvme_data MIB
check_nvme_data() {
  defer on client unmount_if_mounted /mnt
  on client verify_with_fio "$disk" "$1"
  # Large blocks soon find no room among the random small ones.
  on client verify_with_fio "$disk" "$1" --bssplit=1m/100
  on client check_filesystem "$disk" $(($1 * 256))
  on client write_pattern "$disk"
  on client check_discard "$disk"
  # A fault that reading undoes would hide from the host.
  expect_match "$(on client cksum /tmp/pattern)" "^$(on server stored_checksum) "
  on client check_failing_command "$disk"
  expect_closes 0
}

case_nvme_data_and_reset() {
  relay_for nvme-of
  attach
  expect_setting queue_count 3
  expect_setting sqsize 63
  check_nvme_data "$(short_or_long 8 64)"

  on client nvme reset "/dev/${controller##*/}"
  await_log relay 'connection closed' 3
  on client await is_live "$controller"
  on client expect_pattern "$disk"
  on client nvme_detach $nqn
  await_log relay 'connection closed' 6
  expect_no_fault
}

# The host keeps its 127 tags, and so sends more commands than the new queues hold.
long_case_nvme_reset_after_the_depth_is_lowered() {
  echo "routes: [{listen: $front, to: $back, protocol: nvme-of, allow: $clients,
    max_queue_depth: 128}]" >relay.yaml
  start_relay --config relay.yaml
  attach
  expect_setting sqsize 127
  sed -i s/128/16/ relay.yaml
  signal relay HUP
  await_log relay reloaded
  on client nvme reset "/dev/${controller##*/}"
  on client await is_live "$controller"
  expect_setting sqsize 15
  # The host has shrunk its send queue and its pool of memory registrations, and resets if it runs
  # out, with no relay too. A 4 KiB write travels in its command, and so needs no registration.
  start writes on client verify_with_fio "$disk" 4 --bssplit=4k/100 --iodepth=24 --do_verify=0
  finish writes
  start reads on client verify_with_fio "$disk" 4 --bssplit=4k/100 --iodepth=4 --verify_only
  finish reads
  expect_closes 3
}

# A stop while the server's disk is slow

# make_slow_disk: its I/O waits while it is suspended.
make_slow_disk() {
  modprobe dm-mod
  dmsetup create slow --noudevsync --table "0 32768 linear $(ram_disk 16M) 0"
  dmsetup mknodes slow
}

slow_disk=/dev/mapper/slow
set_slow_disk() { dmsetup "$1" --noudevsync --nolockfs slow; }

has_pulled() {
  (($(ibrelay status --json | jq '.routes[0].staging.pulled_bytes') >= $1))
}

# write_once FILE: reports before it closes the file, which on NFS takes another call.
write_once() {
  exec 3<>"$1"
  dd if=/dev/urandom bs=64k count=1 oflag=direct status=none >&3
  echo written
}

# check_stop_finishes_a_write FILE: there is no other path, so a write that is cut off never ends.
check_stop_finishes_a_write() {
  defer on server set_slow_disk resume
  on server set_slow_disk suspend
  start writer on client write_once "$1"
  await has_pulled 65536
  signal relay TERM
  pause 2
  expect_no_log relay 'connection closed'
  on server set_slow_disk resume
  finish relay
  await_log writer written
  expect_no_fault
}

case_nvme_stop_finishes_a_slow_write() {
  local nqn=nqn.2014-08.org.example:slow
  defer on server nvme_unexport $nqn
  on server nvme_export $nqn $slow_disk
  on server nvme_listen 3 $back:4430 $nqn
  start_relay --listen $front --to $back:4430 --protocol nvme-of --allow $clients
  attach
  check_stop_finishes_a_write "$disk"
  expect_log relay 'connection closed.*reason=stopped' 3
}

long_case_nvme_in_smallest_staging() {
  relay_for nvme-of --staging-size 16KiB --max-io-size 8KiB
  attach
  check_nvme_data "$(short_or_long 1 8)"
}

long_case_nvme_in_smallest_staging_for_default_io_size() {
  relay_for nvme-of --staging-size 256KiB
  attach
  check_nvme_data 16
}

case_nvme_lowered_queues_stay_up_while_idle() {
  relay_for nvme-of --max-io-queues 1 --max-queue-depth 32
  attach --keep-alive-tmo 8
  # The host counts the admin queue, and gives the depth less one.
  expect_setting queue_count 2
  expect_setting sqsize 31
  on client write_pattern "$disk"
  # Also longer than the relay's own keepalive, so that the kernels' queues meet its probe.
  pause "$(short_or_long 12 60)"
  on client expect_pattern "$disk"
  expect_closes 0
}

case_nvme_discovery_leads_through_the_relay() {
  cat >relay.yaml <<EOT
routes:
  - {listen: $front, to: $back, protocol: nvme-of, allow: $clients}
  - {listen: "0.0.0.0:4421", to: $second_back, protocol: nvme-of, allow: $clients}
EOT
  start_relay --config relay.yaml
  expect_equal "$(on client discovered $front:4420)" "$front:4420 $front:4421"
  expect_equal "$(on client discovered $front:4421)" "$front:4420 $front:4421"

  defer on client nvme disconnect-all
  on client nvme connect-all --transport rdma --traddr $front --trsvcid 4420 --keep-alive-tmo 60
  on client is_live "$(on client nvme_controller $front:4420 $nqn)"
  on client is_live "$(on client nvme_controller $front:4421 $nqn)"
  expect_no_log relay 'no route|rejected'
}

case_nvme_discovery_reports_an_entry_without_a_route() {
  relay_for nvme-of
  expect_equal "$(on client discovered $front:4420)" "$front:4420 $second_back:4420"
  await_log relay "$second_back:4420, which has no route"
}

start_second_relay() {
  start relay2 on relay2 ibrelay run --listen 192.0.2.3 --to $second_back --protocol nvme-of \
    --allow $clients
  await_ready relay2
}

use_both_paths() { echo round-robin >"/sys/block/${disk##*/}/device/iopolicy"; }

# verify_until_told DISK: each round writes other data over the same blocks, and reads it back.
verify_until_told() {
  local round=0
  until [[ -e /tmp/enough ]]; do
    verify_with_fio "$1" 4 --bssplit=4k/40:16k/40:64k/20 --verify_backlog=32 \
      --randseed=$((++round)) --loops=2
  done
  rm /tmp/enough
}

case_nvme_multipath_outlives_a_dead_relay_and_a_cut_link() {
  local other
  relay_for nvme-of
  start_second_relay
  attach --keep-alive-tmo 5
  on client nvme_attach 192.0.2.3:4420 $nqn --keep-alive-tmo 5
  other=$(on client nvme_controller 192.0.2.3:4420 $nqn)
  on client use_both_paths
  on client dmesg --clear
  start fio on client verify_until_told "$disk"

  on client await_traffic_on "$controller"
  crash relay
  on client await is_down "$controller"
  on client await_traffic_on "$other"
  relay_for nvme-of
  on client await_traffic_on "$controller"

  on client await_traffic_on "$other"
  defer on relay2 mend_link port_a
  on relay2 cut_link port_a
  on client await is_down "$other"
  on client await_traffic_on "$controller"
  on relay2 mend_link port_a
  on client await is_live "$other"
  on client await_traffic_on "$other"

  on client touch /tmp/enough
  finish fio
  expect_log fio 'err= 0'
  on client dmesg >kernel.log
  expect_no_log kernel 'I/O error|failing I/O'
}

# give_up_soon CONTROLLER: on any command to one of its namespaces.
give_up_soon() { echo 4000 | tee "$1"/nvme*n*/queue/io_timeout; }

case_nvme_write_in_a_frozen_relay_never_lands() {
  relay_for nvme-of
  start_second_relay
  # The host must fail over while the target still keeps the frozen relay's controller.
  attach --keep-alive-tmo 120
  on client give_up_soon "$controller"
  on client write_block first "$disk"
  on client nvme_attach 192.0.2.3:4420 $nqn
  signal relay STOP
  on client write_block OLD "$disk"
  on client is_down "$controller"
  on client write_block NEW "$disk"
  signal relay CONT
  await_log relay 'connection closed.* queue=[1-9]' 2
  expect_equal "$(on client read_block "$disk")" NEW
  expect_log relay 'connection closed.* queue=[1-9].* client_(abandoned|discarded)=[1-9]'
}

# NFS

# mount_export OPTIONS
mount_export() {
  on server find $export_folder -mindepth 1 -delete
  on client nfs_mount $front /mnt "$1"
  defer on client umount --internal-only --force /mnt
}

# make_files FOLDER SIZE...
make_files() {
  local size
  mkdir -p "$1"
  for size in "${@:2}"; do head -c "$size" /dev/urandom >"$1/$size"; done
}

checksums() { cd "$1" && cksum -- *; }

# make_names FOLDER COUNT
make_names() {
  local number
  mkdir "$1"
  for ((number = 0; number < $2; number++)); do : >"$1/a-file-with-the-number-$number"; done
}

upload() {
  rm -rf /tmp/up
  make_files /tmp/up "$@"
  cp -r /tmp/up /mnt
  checksums /tmp/up
}

# check_nfs_data LARGEST_SIZE: the sizes straddle the inline limit and that of one call.
check_nfs_data() {
  local sizes=(1 3001 4097 65537 1048577 "$1") sent
  sent=$(on client upload "${sizes[@]}")
  expect_equal "$(on server checksums $export_folder/up)" "$sent"
  on server make_files $export_folder/down "${sizes[@]}"
  sent=$(on server checksums $export_folder/down)
  expect_equal "$(on client checksums /mnt/down)" "$sent"

  on server make_names $export_folder/many 2000
  on client ls /mnt/many >listed
  on server ls $export_folder/many | cmp - listed
  expect_equal "$(wc -l <listed)" 2000
  expect_no_log relay 'connection closed|rejected'
}

# hold_open FILE read|append
hold_open() {
  if [[ $2 == read ]]; then exec 3<"$1"; else exec 3>>"$1"; fi
  echo open
  exec sleep infinity
}

append_line() { echo "$2" >>"$1"; }

server_holds() { grep -qE "$1" /proc/locks; }

check_nfs_locks() {
  # A local writer keeps the server from delegating, and so the client from locking by itself.
  start writer on server hold_open $export_folder/locked append
  await_log writer open
  start holder on client flock --no-fork /mnt/locked sleep infinity
  on server await server_holds 'POSIX +ADVISORY +WRITE'
  expect_status 1 on client flock --nonblock /mnt/locked true
  stop holder any
  on server await no_match -q 'POSIX +ADVISORY +WRITE' /proc/locks
  on client flock --nonblock /mnt/locked true
  stop writer any
}

check_nfs_recall() {
  local inode returned
  on server append_line $export_folder/delegated before
  inode=$(on server stat --format %i $export_folder/delegated)
  start reader on client hold_open /mnt/delegated read
  on server await server_holds "DELEG .*:$inode "
  returned=$(on client nfs_count DELEGRETURN)
  # This waits until the server has called the client back and has got the delegation.
  on server append_line $export_folder/delegated after
  expect_equal "$(on client cat /mnt/delegated)" $'before\nafter'
  (($(on client nfs_count DELEGRETURN) > returned)) || fail "the client returned no delegation"
  on server grep -q 'callback state: UP' -r /proc/fs/nfsd/clients --include info
  stop reader any
  expect_no_log relay 'connection closed'
}

copy_until_told() {
  local round=0
  head -c "$1" /dev/urandom >/tmp/original
  mkdir /mnt/copies
  until [[ -e /tmp/enough ]]; do
    cp /tmp/original /mnt/copies/$((++round))
    echo copied
  done
  rm /tmp/enough
}

# check_nfs_restart [RELAY_OPTION]...
check_nfs_restart() {
  local original copies
  start copier on client copy_until_told "$(short_or_long 2000003 20000003)"
  await_log copier copied
  # Frozen first, so that it surely dies with a call unanswered.
  signal relay STOP
  pause 1
  on client touch /tmp/enough
  crash relay
  relay_for nfs "$@"
  finish copier
  expect_log copier copied 2
  original=$(on client cksum /tmp/original)
  copies=$(on server checksums $export_folder/copies | cut -d' ' -f1,2 | sort -u)
  expect_equal "$copies" "${original% *}"
}

# check_nfs VERSION [RELAY_OPTION]...
check_nfs() {
  relay_for nfs "${@:2}"
  mount_export "vers=$1"
  check_nfs_data "$(short_or_long 5000001 20000003)"
  check_nfs_locks
  check_nfs_recall
}

case_nfs_42_and_a_restart() {
  check_nfs 4.2
  check_nfs_restart
}

# export_own_disk DEVICE FOLDER: a filesystem that can be frozen, with one file in it.
export_own_disk() {
  modprobe ext4
  mkfs.ext4 -q "$1"
  mount --mkdir "$1" "$2"
  touch "$2/file"
  exportfs -o rw,fsid=2,no_root_squash,no_subtree_check "198.51.100.0/24:$2"
}

commands_are() { ibrelay status --json | jq -e ".routes[0].commands | $1" >/dev/null; }

case_nfs_status_shows_a_write_that_hangs() {
  local folder=$export_folder/frozen
  relay_for nfs
  mount_export vers=4.2
  on server export_own_disk "$(on server ram_disk 32M)" $folder
  defer on server unexport_slow_disk $folder
  defer on client umount --internal-only /mnt/frozen
  on client dd if=/dev/zero of=/mnt/frozen/file bs=100001 count=3 oflag=direct status=none
  on client dd if=/mnt/frozen/file of=/dev/null bs=1M count=1 iflag=direct status=none
  await commands_are '.bytes.write == 300003 and .bytes.read == 300003 and .count.write == 3'

  on server fsfreeze --freeze $folder
  start writer on client dd if=/dev/zero of=/mnt/frozen/file bs=64k count=1 oflag=direct conv=notrunc
  await_log relay 'commands stuck .*client=192.0.2.2.* oldest_at=server'
  ibrelay status >status.log
  on server fsfreeze --unfreeze $folder
  expect_log status 'listening .* SERVER$'
  expect_log status ' 192.0.2.2 .* s at server$'
  finish writer
  await_log relay 'commands no longer stuck'
}

healths_are() { ibrelay status --json | jq -e "[.routes[].backends[].health] == $1" >/dev/null; }

case_health_checks_of_stock_servers() {
  on server dmesg --clear
  cat >relay.yaml <<EOT
x-checked: &checked {check: {interval: 2s, rise: 1, fall: 1}, allow: $clients, source: 198.51.100.1}
routes:
  - {listen: $front, to: $back, protocol: nfs, <<: *checked}
  - {listen: $front, to: [$back, "$back:4429"], protocol: nvme-of, <<: *checked}
  - {listen: "$front:2049", to: ["$back:2049", "$back:2050"], protocol: tcp, <<: *checked}
EOT
  start_relay --config relay.yaml
  await healths_are '["up", "up", "down", "up", "down"]'
  pause 4
  stop relay
  expect_no_log relay 'connection closed|cannot check'
  expect_lacks 'nvme|rpc|svc|nfs' on server dmesg
}

choose_ports_from() {
  echo "$1" >/proc/sys/net/ipv4/ip_unprivileged_port_start
  echo "$2" >/proc/sys/net/ipv4/ip_local_port_range
}

# Only the address that stands for the client has an export that is read-only.
case_nfs_server_tells_clients_apart() {
  local mapped=198.51.100.18 route
  route=(--source '{clients: 192.0.2.2/31, address: 198.51.100.18/31}')
  ip address add $mapped/24 dev port_b
  defer ip address delete $mapped/24 dev port_b
  expect_match "$(ibrelay doctor --protocol nfs --listen $front --to $back --allow 192.0.2.2 \
    "${route[@]}" || true)" \
    'PROBLEM .*lacks 198.51.100.19, for clients in 192.0.2.2/31'
  on server exportfs -o ro,fsid=0,no_root_squash,no_subtree_check $mapped:$export_folder
  defer on server exportfs -u $mapped:$export_folder

  relay_for nfs "${route[@]}"
  on client choose_ports_from 0 '700 900'
  defer on client choose_ports_from 0 '32768 60999'
  mount_export vers=4.2
  expect_error 'Read-only file system' on client touch /mnt/file
  ibrelay status --json | jq -e --arg source $mapped '.connections[0] |
    (.client.address | test(":[789]..$")) and (.server.local | split(":") |
      .[0] == $source and (.[1] | tonumber) < 1024)'
}

long_case_nfs_41_in_smallest_staging() { check_nfs 4.1 --staging-size 2112KiB; }

# export_slow_disk FOLDER: with one file in it.
export_slow_disk() {
  modprobe ext4
  mkfs.ext4 -q -F -O ^has_journal $slow_disk
  mount --mkdir $slow_disk "$1"
  touch "$1/file"
  exportfs -o rw,fsid=1,no_root_squash,no_subtree_check "198.51.100.0/24:$1"
}

unexport_slow_disk() {
  exportfs -u "198.51.100.0/24:$1"
  umount --lazy "$1"
}

case_nfs_40_and_a_stop_during_a_slow_write() {
  local sent
  relay_for nfs
  mount_export vers=4.0
  on server export_slow_disk $export_folder/slow
  defer on server unexport_slow_disk $export_folder/slow
  check_stop_finishes_a_write /mnt/slow/file
  relay_for nfs
  finish writer
  on client umount --internal-only /mnt/slow
  sent=$(on client upload 3001 1048577)
  expect_equal "$(on server checksums $export_folder/up)" "$sent"
}

long_case_nfs_41_and_a_restart() {
  check_nfs 4.1
  check_nfs_restart
}

long_case_nfs_42_in_smallest_staging() {
  check_nfs 4.2 --staging-size 2112KiB
  check_nfs_restart --staging-size 2112KiB
}

# One-sided traffic on a `messages` route

case_hint_names_rping() {
  start_relay --listen $front:7174 --to $back:7174
  start server on server rping -s -a $back
  on server await_listener 7174
  start client on client rping -c -a $front -C 1
  await_log relay 'one-sided.*set protocol: rping'
}

case_hint_names_nvme_of() {
  start_relay --listen $front:4420 --to $back:4420
  expect_failure on client nvme discover --transport rdma --traddr $front --trsvcid 4420
  await_log relay 'rejected.*one-sided.*set protocol: nvme-of'
}

case_hint_names_nfs() {
  start_relay --listen $front:20049 --to $back:20049
  expect_failure on client nfs_mount $front /mnt vers=4.2,soft,timeo=20,retrans=1
  await_log relay 'rejected.*one-sided.*set protocol: nfs'
}
