# shellcheck shell=bash
# A stock NFS server behind a relay that runs config/nfs3.yaml.
# shellcheck disable=SC2034 # the suites use these

# shellcheck source=admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=nfs.sh
source "$SOURCE_DIR/tests/lab/lib/nfs.sh"

back=198.51.100.2
export_folder=/srv/export
example=$SOURCE_DIR/config/nfs3.yaml

set_up_server() {
  # tmpfs has no user attributes before Linux 6.6, and ext4 needs ea_inode for large ones.
  modprobe brd rd_nr=1 rd_size=65536
  modprobe ext4
  mkfs.ext4 -q -b 4096 -N 8192 -O ea_inode /dev/ram0
  mount --mkdir /dev/ram0 $export_folder
  nfs3_serve $export_folder 198.51.100.0/24
}

set_up_client() {
  nfs3_start_daemons
  modprobe -a rpcrdma nfsv3
}

# set_up_nfs3 CLIENT...: the first client is 192.0.2.2, and the second 192.0.2.3.
set_up_nfs3() {
  local guest
  start server_setup on server set_up_server
  for guest in "$@"; do start "${guest}_setup" on "$guest" set_up_client; done
  ip -batch - <<<$'address add 198.51.100.66/24 dev port_b\naddress add 198.51.100.67/24 dev port_b'
  for guest in server "$@"; do finish "${guest}_setup"; done
}

# mount_as_typed GUEST OPTIONS: mounts the export on /mnt until the case ends.
mount_as_typed() {
  on "$1" mount -o "$2" "$front:$export_folder" /mnt
  defer on "$1" umount --internal-only --force /mnt
}

write_lock='^[0-9]+: POSIX +ADVISORY +WRITE'
server_holds_lock() { grep -qE "$write_lock" /proc/locks; }
server_has_waiter() { grep -q -e '-> POSIX' /proc/locks; }
server_holds_no_lock() { no_match -q "$write_lock" /proc/locks; }

# hold_lock NAME GUEST
hold_lock() {
  start "$1" on "$2" flock --no-fork /mnt/locked sh -c 'echo locked && exec sleep infinity'
  await_log "$1" locked
}
