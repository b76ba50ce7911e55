# shellcheck shell=bash
# lab: --guest client=a:192.0.2.1 --guest server=a:192.0.2.2 --cpus 2 --card connectx
# lab: --package nfs-kernel-server --package open-iscsi
# also:
# Linux's own storage drivers pass between two emulated cards, with no relay.

# shellcheck source=../lib/iscsi.sh
source "$SOURCE_DIR/tests/lab/lib/iscsi.sh"
# shellcheck source=../lib/nfs.sh
source "$SOURCE_DIR/tests/lab/lib/nfs.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

server=192.0.2.2

checksum_of() { dd if="$1" bs=1M count=8 iflag=direct status=none | cksum; }

# expect_round_trip FILE SERVER_COMMAND...: what is written here can be read back, and is what the
# command finds on the server.
expect_round_trip() {
  local expected
  head -c 8M /dev/urandom >data
  expected=$(cksum <data)
  dd if=data of="$1" bs=1M oflag=direct conv=fsync status=none
  expect_equal "$(checksum_of "$1")" "$expected" "what was read back"
  expect_equal "$(on server "${@:2}")" "$expected" "what the server holds"
}

long_case_nvme() {
  local nqn=nqn.2014-08.org.example:disk store
  store=$(on server ram_disk 16M)
  on server nvme_export $nqn "$store"
  on server nvme_listen 1 $server:4420 $nqn
  nvme_attach $server:4420 $nqn
  expect_round_trip "$(nvme_namespace $nqn)" checksum_of "$store"
  nvme_detach $nqn
}

checksum_of_file() { cksum <"$1"; }

long_case_nfs() {
  on server nfs_serve /export 192.0.2.0/24
  nfs_mount $server /mnt/export vers=4.2
  expect_round_trip /mnt/export/file checksum_of_file /export/file
  umount /mnt/export
}

long_case_iser() {
  local iqn=iqn.2014-08.org.example:disk store
  store=$(on server ram_disk 16M)
  on server iscsi_target $iqn $server:3260
  on server iscsi_export $iqn "$store"
  iscsi_start_initiator
  iscsi_discover $server
  iscsi_node $iqn $server:3260 --login
  expect_round_trip "$(await iscsi_disk)" checksum_of "$store"
  iscsi_node $iqn $server:3260 --logout
}
