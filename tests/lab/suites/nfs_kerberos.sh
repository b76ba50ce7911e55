# shellcheck shell=bash
# lab: --three --cpus client=2 --package nfs-kernel-server --package krb5-kdc
# lab: --package krb5-admin-server
# NFS with Kerberos, whose server drops a connection if a call arrives too long after later ones.
# shellcheck source=../lib/nfs.sh
source "$SOURCE_DIR/tests/lab/lib/nfs.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"

back=198.51.100.2

# join_realm KDC_ADDRESS: the client knows the server's name by the relay's address.
join_realm() {
  hostname "$LAB_GUEST.lab.test"
  printf '%s\n' "$1 server.lab.test" '192.0.2.2 client.lab.test' >/etc/hosts
  printf '%s\n' '[libdefaults]' 'default_realm = LAB.TEST' 'rdns = false' \
    'dns_canonicalize_hostname = false' 'udp_preference_limit = 1' \
    '[realms]' 'LAB.TEST = {' "kdc = $1" '}' >/etc/krb5.conf
  modprobe -a rpcsec_gss_krb5 cts
  mount --mkdir -t rpc_pipefs sunrpc /run/rpc_pipefs
}

set_up_server() {
  local host
  join_realm $back
  mkdir -p /var/lib/krb5kdc /etc/krb5kdc
  kdb5_util create -s -P "$RANDOM$RANDOM"
  for host in server client; do
    kadmin.local addprinc -randkey nfs/$host.lab.test
    kadmin.local ktadd -k /tmp/$host.keytab nfs/$host.lab.test
  done
  krb5kdc
  cp /tmp/server.keytab /etc/krb5.keytab
  cp /tmp/client.keytab "$OUT"
  nfs_serve /srv/export 198.51.100.1
  exportfs -o rw,fsid=0,no_subtree_check,sec=krb5:krb5i:krb5p 198.51.100.1:/srv/export
  rpc.svcgssd
}

set_up_client() {
  join_realm $front
  cp "$OUT/client.keytab" /etc/krb5.keytab
  rpc.gssd -p /run/rpc_pipefs
}

suite_setup() {
  on server set_up_server
  on client set_up_client
}

# Large writes wait for staging, while small calls that need none keep coming.
write_among_small_calls() {
  local callers=() caller
  head -c 8M /dev/urandom >/tmp/original
  for _ in 1 2 3 4; do
    while [[ ! -e /tmp/written ]]; do stat -f /mnt{,,,,,,,}{,,,,,,,} >/dev/null; done &
    callers+=($!)
  done
  cp /tmp/original "/mnt/$1"
  touch /tmp/written
  # With no argument, wait would ignore their statuses.
  for caller in "${callers[@]}"; do wait "$caller"; done
  rm /tmp/written
  cksum </tmp/original
}

checksum_of() { cksum <"$1"; }

long_case_large_writes_among_small_calls_keep_their_connection() {
  local flavour
  configure routes: \
    "- {protocol: nfs, listen: $front, to: $back, allow: 192.0.2.2, source: 198.51.100.1," \
    "   staging_size: 2112KiB}" \
    "- {protocol: tcp, listen: '$front:88', to: '$back:88', allow: 192.0.2.2}" \
    "- {protocol: tcp, listen: '$front:2049', to: '$back:2049', allow: 192.0.2.2}"
  start_relay --config relay.yaml
  on client modprobe -a rpcrdma nfsv4
  for flavour in krb5 krb5i krb5p; do
    on client mount -o vers=4.2,rdma,sec=$flavour server.lab.test:/ /mnt
    expect_match "$(on client findmnt /mnt)" "proto=rdma.*sec=$flavour,"
    on client write_among_small_calls $flavour >sent
    expect_equal "$(on server checksum_of /srv/export/$flavour)" "$(<sent)"
    expect_status_is '.routes[0] | .staging.waits > 0 and (.closes.server_disconnected // 0) == 0'
    on client umount /mnt
  done
  expect_no_log relay abnormally
}
