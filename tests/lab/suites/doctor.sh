# shellcheck shell=bash
# lab: --guest relay=a:192.0.2.1,b:198.51.100.1 --guest peers=a:192.0.2.2,b:198.51.100.2
# lab: --package nfs-kernel-server
# also: connectx
# What `ibrelay doctor` finds of real servers, and whether the fixes that it prints work.

# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/nfs.sh
source "$SOURCE_DIR/tests/lab/lib/nfs.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

back=198.51.100.2 nqn=nqn.2014-08.org.example:disk
allowed='allow: [192.0.2.0/24]'

serve_storage() {
  nvme_export $nqn "$(ram_disk 16M)"
  nvme_listen 1 $back:4420 $nqn
  nfs_serve /srv/export 198.51.100.0/24
  # rpcbind is the server for a udp route.
  nfs3_start_daemons
}

suite_setup() { on peers serve_storage; }

# examine PROBLEMS: runs doctor on relay.yaml, and requires that many problems.
examine() {
  start doctor ibrelay doctor --config relay.yaml
  finish doctor $(($1 > 0))
  expect_log doctor "^$1 problems?, "
  expect_no_log doctor 'LENGTH|INTERFACE'
}

apply_fixes() {
  awk '/^[^ ]/ {is_problem = /^PROBLEM/} is_problem && sub(/^ +fix: /, "")' doctor.log |
    sed 's/sudo //' | sh -e
}

# routes_on_ports NVME NFS TCP MESSAGES DATAGRAMS UDP: the ports of their backends.
routes_on_ports() {
  local storage="listen: $front, $allowed, source: 198.51.100.1, check: 10s"
  configure routes: "- {name: nvme, protocol: nvme-of, to: '$back:$1', $storage}" \
    "- {name: nfs, protocol: nfs, to: '$back:$2', $storage}" \
    "- {name: tcp, protocol: tcp, listen: '$front:7470', to: '$back:$3', $allowed}" \
    "$(route messages 7471 "'$back:$4'")" \
    "- {name: datagrams, protocol: datagrams, listen: '$front:7472', to: '$back:$5'}" \
    "- {name: udp, protocol: udp, listen: '$front:7473', to: '$back:$6', $allowed}" \
    "$(route unchecked 7474 "'$back:7499'" 'check: off')"
}

long_case_a_backend_on_the_wrong_port_is_a_problem() {
  local name
  start_server server on peers $back:7481
  start datagrams on peers datagram_peer echo $back 7482
  await_log datagrams '^listening'
  routes_on_ports 4420 20049 2049 7481 7482 111
  examine 0
  expect_log doctor '^ok .* passes its health check$' 6
  expect_log doctor '^ok +route unchecked: .* is not checked'

  routes_on_ports 4421 20050 2050 7491 7492 7493
  examine 6
  for name in nvme nfs tcp messages datagrams udp; do
    expect_log doctor "^PROBLEM +route $name: backend $back:[0-9]+ fails its health check: .*refused"
  done

  # Both servers listen here, so only the protocol's own check can tell that they are swapped.
  routes_on_ports 20049 7481 2049 7481 7492 7493
  examine 3
  expect_log doctor "^PROBLEM +route nfs: backend $back:7481 fails its health check"
}

long_case_a_repeated_problem_is_said_once_and_its_fix_works() {
  local port lines=()
  defer ip address flush to 192.0.2.9/32
  defer ip address flush to 198.51.100.9/32
  defer ip route flush 10.9.0.2/32
  defer on peers ip address flush to 10.9.0.2/32
  on peers ip address add 10.9.0.2/32 dev port_b
  start_server server on peers 0.0.0.0:7481
  for port in 7471 7472 7473; do
    lines+=("- {name: r$port, listen: '192.0.2.9:$port', to: '$back:7481', source: 198.51.100.9}"
      "$(route "s$port" $port 10.9.0.2:7481)")
  done
  configure routes: "${lines[@]}" \
    "- {name: tcp, protocol: tcp, listen: '192.0.2.9:7474', to: '$back:2049', $allowed}"
  examine 3
  expect_log doctor '^PROBLEM +route r7471, route r7472, route r7473, route tcp: cannot listen on'
  expect_log doctor '^ +fix: sudo ip address add 192.0.2.9/24 dev port_a$'
  expect_log doctor '^ +fix: sudo ip address add 198.51.100.9/24 dev port_b$'
  expect_log doctor '^ +fix: sudo ip route add 10.9.0.2 dev port_b '
  apply_fixes
  examine 0
  start_relay --config relay.yaml
  on peers lab_peer connect 192.0.2.9:7471 --messages 5
  on peers visit 7471
}

forget_source_addresses() {
  ip address flush to 198.51.100.64/26
  ip address flush to 2001:db8:b::100/120
}

# config/nfs3.yaml, whose side channels are routes of their own, and a route over IPv6.
configure_source_rules() {
  defer forget_source_addresses
  ip address replace 2001:db8:a::1/64 dev port_a
  ip address replace 2001:db8:b::1/64 dev port_b
  on peers ip address replace 2001:db8:a::a/64 dev port_a
  on peers ip address replace 2001:db8:b::2/64 dev port_b
  start_server server on peers '[2001:db8:b::2]:7481'
  cat "$SOURCE_DIR/config/nfs3.yaml" - >relay.yaml <<END
    check: 10s
  - listen: '[2001:db8:a::1]:7471'
    to: '[2001:db8:b::2]:7481'
    source: [{clients: '2001:db8:a::/124', address: '2001:db8:b::110/124'}]
END
  examine 2
  expect_log doctor '^PROBLEM +route nfs: lacks 198.51.100.64, .* and 60 more, for clients in'
}

expect_clients_to_have_their_addresses() {
  examine 0
  expect_match "$(ip route get $back)" ' src 198.51.100.1 '
  expect_match "$(ip route get 2001:db8:b::2)" ' src 2001:db8:b::1 '
  start_relay --config relay.yaml
  start_client client on peers '[2001:db8:a::1]:7471' --hold --messages 5
  await_log client '^all-established'
  on peers nfs_mount $front /mnt vers=4.2
  on peers touch /mnt/file
  expect_status_is '[.connections[].server.local | sub(":[0-9]+$"; "")] | unique ==
    ["198.51.100.66", "[2001:db8:b::11a]"]'
  on peers umount /mnt
}

long_case_the_commands_add_the_source_addresses() {
  configure_source_rules
  apply_fixes
  expect_clients_to_have_their_addresses
}

# With /sys read-only, systemd-networkd does not wait for udev.
start_networkd() {
  defer rm -rf /run/systemd/netif
  install -d -o systemd-network -g systemd-network /run/systemd/netif{,/links,/leases,/lldp}
  start networkd unshare --mount sh -ec \
    'mount -o bind,remount,ro /sys; SYSTEMD_LOG_TARGET=console exec /lib/systemd/systemd-networkd'
}

# save_network_unit: under the name that its first line gives.
save_network_unit() {
  local path
  path=$(sed -n 's|^# \(/etc/systemd/network/\)|\1|p' doctor.log)
  mkdir -p "${path%/*}"
  sed -n '\|^# /etc/systemd/network/|,/^$/p' doctor.log >"$path"
  defer rm "$path"
}

has_last_addresses() { [[ $(ip address) == *198.51.100.127/32*2001:db8:b::11f/128* ]]; }
is_configured() { grep -qs '^ADMIN_STATE=configured' /run/systemd/netif/links/*; }

long_case_the_network_unit_adds_the_source_addresses() {
  configure_source_rules
  expect_log doctor '^# /etc/systemd/network/50-ibrelay-port_b.network$'
  save_network_unit
  start_networkd
  await has_last_addresses
  expect_clients_to_have_their_addresses
}

long_case_an_interface_that_has_a_network_unit_gets_a_drop_in() {
  defer rm -r /etc/systemd/network/10-servers.network{,.d}
  # The lab has already set that address, with no broadcast address, and networkd cannot add one.
  printf '%s\n' '[Match]' Name=port_b '[Network]' IPv6AcceptRA=no Address=2001:db8:b::1/64 \
    '[Address]' Address=198.51.100.1/24 Broadcast=no >/etc/systemd/network/10-servers.network
  start_networkd
  await is_configured
  configure_source_rules
  expect_log doctor '^# /etc/systemd/network/10-servers.network.d/ibrelay.conf$'
  save_network_unit
  stop networkd
  start_networkd
  await has_last_addresses
  expect_clients_to_have_their_addresses
}
