# shellcheck shell=bash
# The kernel's NFS server and client, over RDMA. The guests need --package nfs-kernel-server.

# nfs_serve FOLDER CLIENTS: exports a new folder in memory to an address or subnet, on port 20049.
nfs_serve() {
  modprobe -a nfsd rpcrdma
  mount -t nfsd nfsd /proc/fs/nfsd
  mount --mkdir -t tmpfs export "$1"
  mkdir -p /var/lib/nfs/v4recovery
  touch /etc/exports /var/lib/nfs/etab
  exportfs -o rw,fsid=0,no_root_squash,no_subtree_check "$2:$1"
  rpc.mountd --no-nfs-version 3
  rpc.nfsd --no-nfs-version 3 --grace-time 10 --rdma=20049 4
  # No client has anything to reclaim.
  echo Y >/proc/fs/nfsd/v4_end_grace
}

# Starts what both ends of NFSv3's locks need, on any ports. The packages would add the users.
nfs3_start_daemons() {
  modprobe lockd
  printf '%s:x:%d:65534::/run:/bin/false\n' _rpc 990 statd 991 >>/etc/passwd
  mkdir -p /run/rpcbind /var/lib/nfs/sm{,.bak}
  rpcbind
  rpc.statd --no-notify
}

# nfs3_serve FOLDER CLIENTS: exports it with versions 3 and 4.
nfs3_serve() {
  nfs3_start_daemons
  modprobe -a nfsd rpcrdma
  mount -t nfsd nfsd /proc/fs/nfsd
  mkdir -p /var/lib/nfs/v4recovery
  touch /etc/exports /var/lib/nfs/etab
  exportfs -o rw,fsid=0,no_root_squash,no_subtree_check "$2:$1"
  rpc.mountd
  rpc.nfsd --grace-time 10 --rdma=20049 4
  # No client has anything to reclaim.
  echo Y >/proc/fs/nfsd/v4_end_grace
  echo Y >/proc/fs/lockd/nlm_end_grace
}

# nfs_mount ADDRESS FOLDER OPTIONS
nfs_mount() {
  modprobe -a rpcrdma nfsv4
  mount --mkdir --internal-only -t nfs4 -o "proto=rdma,port=20049,addr=$1,$3" "$1:/" "$2"
}

# nfs_count OPERATION: prints how often the one mount on this guest has sent it.
nfs_count() { awk -v name="$1:" '$1 == name {print $2}' /proc/self/mountstats; }
