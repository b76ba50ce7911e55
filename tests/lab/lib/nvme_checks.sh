# shellcheck shell=bash
# What the storage suite asks of an NVMe namespace. These run on the host, given its block device.

# verify_with_fio DISK MIB [OPTION]...: writes that much from each of two CPUs, so over two queues,
# and reads it back.
verify_with_fio() {
  fio --name=verify --filename="$1" --size="$2m" --offset_increment="$2m" --numjobs=2 \
    --cpus_allowed=0,1 --cpus_allowed_policy=split --thread --group_reporting --direct=1 \
    --ioengine=libaio --iodepth=32 --rw=randwrite --verify=crc32c --verify_fatal=1 \
    --verify_state_save=0 --bssplit=512/20:4k/20:4608/15:64k/20:132k/15:1m/10 "${@:3}"
}

# check_filesystem DISK KIB: the size of its largest file.
check_filesystem() {
  local size
  rm -rf /tmp/tree
  mkdir /tmp/tree
  for size in 1 4095 70001 $(($2 * 1024 + 1)); do
    head -c "$size" /dev/urandom >"/tmp/tree/$size"
  done
  mkfs.ext4 -q -F -b 4096 -E lazy_journal_init=1 "$1"
  mount -o noinit_itable "$1" /mnt
  cp -r /tmp/tree /mnt
  umount /mnt
  mount -o noinit_itable "$1" /mnt
  diff -r /tmp/tree /mnt/tree
  umount /mnt
}

# write_pattern DISK: fills the first 3 MiB, and keeps a copy in /tmp/pattern.
write_pattern() {
  head -c 3M /dev/urandom >/tmp/pattern
  dd if=/tmp/pattern of="$1" bs=1M oflag=direct status=none
}

# expect_pattern DISK
expect_pattern() { dd if="$1" bs=1M count=3 iflag=direct status=none | cmp - /tmp/pattern; }

# check_discard DISK: after write_pattern, the middle MiB and nothing else must turn to zeros.
check_discard() {
  blkdiscard --force --offset 1M --length 1M "$1" 2>&1
  dd if=/dev/zero of=/tmp/pattern bs=1M seek=1 count=1 conv=notrunc status=none
  expect_pattern "$1"
}

# check_failing_command DISK: the target's own status must come back.
check_failing_command() {
  expect_error 'NVMe status' nvme read "$1" --start-block 999999999 --block-count 15 \
    --data-size 8192 --data /dev/null
}

# discovered ADDRESS:PORT: prints the addresses in the discovery log there, on one line.
discovered() {
  nvme discover --transport rdma --traddr "${1%:*}" --trsvcid "${1##*:}" |
    awk '$1 == "trsvcid:" {port = $2} $1 == "traddr:" {print $2 ":" port}' | sort -u | xargs
}

# The functions below take a controller's folder in sysfs.

is_live() { [[ $(<"$1/state") == live ]]; }
is_down() { no_match -qx live "$1/state"; }

# completed_on CONTROLLER: prints how many reads and writes that path has completed.
completed_on() {
  local counts
  read -ra counts <"$1"/nvme*n1/stat || return
  echo $((counts[0] + counts[4]))
}

has_completed() { (($(completed_on "$1") >= $2)); }

await_traffic_on() {
  local before
  before=$(completed_on "$1")
  await has_completed "$1" $((before + 100))
}
