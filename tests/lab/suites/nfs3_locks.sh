# shellcheck shell=bash
# lab: --three --guest client2=a:192.0.2.3 --package nfs-kernel-server
# NFSv3's locks between two clients.

# shellcheck source=../lib/nfs3.sh
source "$SOURCE_DIR/tests/lab/lib/nfs3.sh"

suite_setup() { set_up_nfs3 client client2; }

# mount_on_both CONFIG
mount_on_both() {
  start_relay --config "$1"
  mount_as_typed client vers=3,rdma
  mount_as_typed client2 vers=3,rdma
}

long_case_only_clients_with_their_own_sources_can_lock() {
  sed 's|- {clients.*|[{clients: 192.0.2.2, address: 198.51.100.66}, 198.51.100.1]|' "$example" \
    >relay.yaml
  mount_on_both relay.yaml
  hold_lock first client
  expect_error 'No locks available' on client2 flock --nonblock /mnt/locked true
  stop first any
}

long_case_a_waiter_gets_the_lock() {
  mount_on_both "$example"
  hold_lock first client
  expect_status 1 on client2 flock --nonblock /mnt/locked true
  start waiter on client2 flock /mnt/locked true
  on server await server_has_waiter
  stop first any
  finish waiter
  on server await server_holds_no_lock
}

long_case_a_client_that_restarts_loses_its_locks() {
  mount_on_both "$example"
  hold_lock first client
  # What a client runs as it boots.
  on client sm-notify -f
  on server await server_holds_no_lock
  on client2 flock --nonblock /mnt/locked true
  stop first any
}

restart_server() {
  # An orderly stop of nfsd strikes its clients from statd's list, which a crash would leave.
  cp -a /var/lib/nfs/sm /tmp/sm
  rpc.nfsd 0
  cp -a /tmp/sm/. /var/lib/nfs/sm
  server_holds_no_lock
  rpc.nfsd --grace-time 30 --rdma=20049 4
  sm-notify -f
}

long_case_a_client_reclaims_its_lock_when_the_server_restarts() {
  mount_on_both "$example"
  hold_lock first client2
  on server restart_server
  on server await server_holds_lock
  expect_status 1 on client flock --nonblock /mnt/locked true
  stop first any
}
