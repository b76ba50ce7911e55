# shellcheck shell=bash
# lab: --three --guest relay2=a:192.0.2.3,b:198.51.100.3 --package nfs-kernel-server
# lab: --package keepalived
# Two relays in front of NFS servers, with config/floating-nfs.yaml.
# shellcheck source=../lib/nfs3.sh
source "$SOURCE_DIR/tests/lab/lib/nfs3.sh"
# shellcheck source=../lib/keepalived.sh
source "$SOURCE_DIR/tests/lab/lib/keepalived.sh"
# shellcheck source=../lib/blocks.sh
source "$SOURCE_DIR/tests/lab/lib/blocks.sh"

front=192.0.2.10

suite_setup() {
  start server_setup on server set_up_server
  on client set_up_client
  finish server_setup
}

# The example's second backend is the same machine, so that the status can tell which one is used.
long_case_a_mount_keeps_its_server_its_source_and_its_lock() {
  local guest in_use='.connections | map(select(.route == "home")) | length == 1 and
    all(.backend == "198.51.100.2:20049" and (.server.local | startswith("198.51.100.66:")))'
  on server ip address add 198.51.100.4/24 dev port_b
  for guest in relay relay2; do
    start $guest on $guest ibrelay run --config "$SOURCE_DIR/config/floating-nfs.yaml" --spin 0
    await_ready $guest
  done
  start keepalived run_keepalived keepalived-nfs.conf
  await holds_floating_address
  start keepalived2 on relay2 run_keepalived keepalived-nfs.conf
  await_log keepalived2 'relay_ready\) succeeded'
  # With equal priorities, the higher address may have won a race.
  on relay2 ibrelay drain
  await on relay2 lacks_floating_address
  await holds_floating_address
  on relay2 ibrelay resume

  mount_as_typed client vers=3,rdma,timeo=50
  hold_lock holder client
  expect_status_is "$in_use"
  crash relay
  await on relay2 holds_floating_address
  on client write_block after /mnt/file
  on relay2 expect_status_is "$in_use"
  expect_equal "$(on server read_block $export_folder/file)" after

  # The server frees the lock only for the address that took it.
  on server server_holds_lock
  stop holder any
  on server await server_holds_no_lock
  on client umount /mnt
  on client mount -t tmpfs none /mnt
  stop keepalived2
  stop keepalived
}

long_case_a_write_in_a_frozen_relay_never_lands() {
  local guest
  for guest in relay:1 relay2:3; do
    start "${guest%:*}" on "${guest%:*}" ibrelay run --protocol nfs --nfs3 true --listen 0.0.0.0 \
      --to $back --allow 192.0.2.0/24 --source "198.51.100.${guest#*:}"
    await_ready "${guest%:*}"
  done
  ip address add $front/24 dev port_a
  defer ip address flush dev port_a to $front
  defer on relay2 ip address flush dev port_a to $front
  on client ip neighbour flush to $front
  mount_as_typed client vers=3,rdma,nolock,timeo=50,retrans=1
  on client write_block first /mnt/file
  # A file that is open needs no lookup, so the write is the first call that the relay holds.
  start writer on client write_when_told OLD /mnt/file
  await_log writer open
  signal relay STOP
  on client touch /tmp/go
  await_log writer writing
  pause 2

  ip address delete $front/24 dev port_a
  on relay2 ip address add $front/24 dev port_a
  on client ip neighbour flush to $front
  finish writer
  on client write_block NEW /mnt/file
  signal relay CONT
  await_log relay 'connection closed.* client_(abandoned|discarded)=[1-9]'
  expect_equal "$(on server read_block $export_folder/file)" NEW
}

# write_when_told WORD FILE
write_when_told() {
  exec 3<>"$2"
  echo open
  await test -e /tmp/go
  echo writing
  printf '%-512s' "$1" | dd bs=512 iflag=fullblock oflag=direct conv=notrunc status=none >&3
}
