# shellcheck shell=bash
# lab: --three --package nfs-kernel-server --package acl --package attr --package nfs4-acl-tools
# TCP and UDP routes, with NFSv3's side channels as their traffic.

# shellcheck source=../lib/nfs3.sh
source "$SOURCE_DIR/tests/lab/lib/nfs3.sh"

suite_setup() { set_up_nfs3 client; }

try_mount() { on client mount -o "vers=3,rdma,retry=0,$1" "$front:$export_folder" /mnt; }

case_version_3_mounts_as_typed() {
  local options
  start_relay --config "$example"
  expect_match "$(on client showmount -e $front)" "$export_folder 198.51.100.0/24"
  expect_match "$(on client rpcinfo -T udp $front mountd 3)" 'ready and waiting'

  for options in rdma proto=rdma,port=20049 rdma,mountproto=udp; do
    on client mount -o "vers=3,$options" "$front:$export_folder" /mnt
    expect_match "$(on client findmnt /mnt)" 'vers=3.*proto=rdma'
    on client cp /bin/ls /mnt/copy
    on server cmp /bin/ls $export_folder/copy
    on server rm $export_folder/copy
    on client umount /mnt
  done
  expect_log relay 'closed.* route=nfs/mountd/.* .* source=198.51.100.66:[0-9]{3} '

  # The export is `secure`, and mountd looks at the source port.
  expect_output 32 'access denied' try_mount noresvport
  expect_output 32 'access denied' try_mount noresvport,mountproto=udp
  stop relay
  expect_no_log relay 'abnormally|rejected|backend down| error: '
}

case_with_a_shared_source_mounts_work_and_locks_fail_at_once() {
  start_relay --protocol nfs --nfs3 true --listen $front --to $back --allow 192.0.2.0/24 \
    --source 198.51.100.1
  mount_as_typed client vers=3,rdma
  on client cp /bin/ls /mnt/locked
  expect_error 'No locks available' on client flock /mnt/locked true
  on server server_holds_no_lock
  expect_log relay 'refused NFSv3 locks'
}

ask_rpcbind_until_stopped() {
  trap exit TERM
  while true; do rpcinfo -a $front.0.111 -T tcp rpcbind 2 || echo failed; done
}

case_a_lock_outlasts_upgrades_and_a_crash() {
  local engine
  start_relay --supervise --config "$example" --http $http
  mount_as_typed client vers=3,rdma
  hold_lock holder client
  on server server_holds_lock

  start asker on client ask_rpcbind_until_stopped
  await_log asker waiting
  ibrelay upgrade --deadline 1s
  await_log relay 'engine retired'
  engine=$(log_value relay 'engine started' pid)
  await_log asker waiting $(($(count_log asker waiting) + 2))
  stop asker any
  expect_no_log asker failed
  expect_match "$(fetch /metrics)" 'message_bytes_total\{route="nfs/lockd/tcp",from="client"\} [1-9]'

  kill -KILL "$engine"
  # On one mount, the client would settle the conflict without the server.
  on client mount --mkdir -o vers=3,rdma,nosharecache "$front:$export_folder" /again
  defer on client umount --internal-only --force /again
  expect_status 1 on client flock --nonblock /again/locked true
  start waiter on client flock /again/locked true
  on server await server_has_waiter
  stop holder any
  # The server calls the client to say that it has the lock.
  finish waiter
  on server await server_holds_no_lock
  expect_status_is '.connections | any(.route == "nfs/lockd/tcp" and .backend == "client 192.0.2.2")'
}

# rpcbind_answers tcp|udp HOST: bash's socket is connected, so the answer must come from HOST.
rpcbind_answers() {
  local call='\0\0\0\1\0\0\0\0\0\0\0\2\0\1\206\240\0\0\0\2\0\0\0\0' length=24
  call+='\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
  [[ $1 == udp ]] || call='\200\0\0\50'$call length=28
  exec 3<>"/dev/$1/$2/111"
  # shellcheck disable=SC2059 # the format is the data
  printf "$call" >&3
  expect_equal "$(timeout 60 head -c $length <&3 | wc -c)" $length "the answer from $2 over $1"
}

# listen_on HOST...
listen_on() {
  local host protocol
  echo routes:
  for host in "$@"; do
    for protocol in tcp udp; do
      echo "- {protocol: $protocol, listen: '$host:111', to: '$back:111', allow: [0.0.0.0/0, '::/0']}"
    done
  done
}

ask_everywhere() {
  local host protocol
  ip address add 2001:db8::2/64 dev port_a
  for host in $front 192.0.2.9 2001:db8::1; do
    for protocol in tcp udp; do rpcbind_answers $protocol "$host"; done
  done
}

case_a_reload_widens_listeners_to_wildcards() {
  ip -batch - <<<$'address add 192.0.2.9/24 dev port_a\naddress add 2001:db8::1/64 dev port_a'
  listen_on $front >relay.yaml
  expect_match "$(ibrelay doctor --config relay.yaml || true)" \
    "can listen on $front:111/udp.*has a route to $back:111"
  start_relay --supervise --config relay.yaml
  on client rpcbind_answers udp $front
  listen_on 0.0.0.0 '[::]' >relay.yaml
  ibrelay reload
  on client ask_everywhere
  expect_output 1 'cannot listen on .*Address already in use' \
    ibrelay run --config relay.yaml --admin-socket "$PWD/second.sock"
}

forget_what_was_set() { echo 2 >/proc/sys/vm/drop_caches; }

acl_of() { seq --format user:%g:r-x --separator , 1000 $((999 + $1)); }

# exercise VERSION FOLDER: prints what each operation gives, errors included.
exercise() {
  local long
  mkdir "$2" && cd "$2" || return
  set +e
  trap - ERR
  printf -v long '%0255d' 7
  mkdir "$long"
  : >"$long/$long"
  touch "${long}8"
  ln -s "$(printf '%04000d' 9)" link
  forget_what_was_set
  readlink link | cksum
  ls -R

  # The larger of each pair does not fit in an inline message.
  : >small && : >large
  if [[ $1 == 3 ]]; then
    setfacl -m "$(acl_of 200)" small
    # Linux 6.12 can neither set nor get this one over RDMA, with a relay or without.
    setfacl -m "$(acl_of 400)" large
    forget_what_was_set
    getfacl -n small | grep -c ^user:1
    getfacl -n small large ../large_acl | cksum
  else
    nfs4_setfacl -a A::1000:rw small
    nfs4_setfacl -a "$(printf 'A::%d:rx,' {1000..1299})" large
    nfs4_getfacl small
    nfs4_getfacl large | grep -c ::1...:rx
    : >attributes
    setfattr -n user.small -v 1 attributes
    setfattr -n user.large -v "$(printf '%030001d' 5)" attributes
    setfattr -n "user.${long:5}" -v 2 attributes
    setfattr -n user.too_large -v "$(printf '%070000d' 5)" attributes
    forget_what_was_set
    getfattr -d attributes | sort | cksum
    getfattr --only-values -n user.large attributes | wc -c
    setfattr -x user.small attributes
    getfattr -n user.small attributes
  fi
  ls ../many >/tmp/listing
  wc -l </tmp/listing
  cksum </tmp/listing
}

make_large_things() {
  : >$export_folder/large_acl
  setfacl -m "$(acl_of 400)" $export_folder/large_acl
  mkdir $export_folder/many
  cd $export_folder/many || return
  touch a-file-with-quite-a-long-name-and-the-number-{1..2000}
}

# results_of VERSION ADDRESS PATH
results_of() {
  mount -o "vers=$1,rdma,nolock" "$2:$3" /mnt
  (exercise "$1" "/mnt/$LAB_GUEST-$1") 2>&1
  umount /mnt
}

case_operations_give_the_same_directly_and_through_the_relay() {
  local version path
  on server make_large_things
  modprobe -a rpcrdma nfsv3 nfsv4
  start_relay --config "$example"
  for version in 3 4.2; do
    [[ $version == 3 ]] && path=$export_folder || path=/
    start direct results_of $version $back "$path"
    start relayed on client results_of $version $front "$path"
    finish direct
    finish relayed
    diff direct.log relayed.log
    expect_log relayed 'File name too long'
    expect_log relayed '^(200|300)$'
    expect_log relayed '^2000$'
  done
  expect_log relayed '^30001$'
  expect_no_log relay 'abnormally|rejected|backend down| error: '
}
