# shellcheck shell=bash
# lab: --guest relay=a:192.0.2.1,b:198.51.100.1 --guest relay2=a:192.0.2.3,b:198.51.100.3
# lab: --guest peers=a:192.0.2.2,b:198.51.100.2 --package keepalived
# fixtures: installable
# What an operator installs. tests/cli/package.sh and clone.sh make the programs that this runs.

# shellcheck source=../lib/keepalived.sh
source "$SOURCE_DIR/tests/lab/lib/keepalived.sh"
# shellcheck source=../lib/systemd.sh
source "$SOURCE_DIR/tests/lab/lib/systemd.sh"

package=$BUILD_DIR/package/ibrelay.deb

# card: rxe
case_doctor_describes_the_machine_and_its_fixes_work() {
  ip link set port_b mtu 1500
  defer ip link set port_b mtu 4200
  start before ibrelay doctor
  finish before
  expect_log before '^ok +rxe_a:1: ACTIVE, RoCE v2, .*, MTU 4096$'
  expect_log before '^ok +rxe_b:1: ACTIVE, RoCE v2, .*, MTU 1024$'
  expect_log before '^ok +rxe_b:1: 198.51.100.1/24 on port_b$'
  expect_log before '^ok +rdma_cm: usable$'
  expect_log before '^warning +ARP: port_a and port_b will answer'

  sed -n 's/^ *fix: //p' before.log | sed 's/sudo //' | sh -e
  start after ibrelay doctor
  finish after
  expect_log after '^0 problems, 0 warnings$'
}

case_doctor_sees_what_a_user_may_not_do() {
  chmod 600 /dev/infiniband/uverbs1
  defer chmod 666 /dev/infiniband/uverbs1
  start doctor prlimit --memlock=65536 as_user ibrelay doctor
  finish doctor 1
  expect_log doctor '^PROBLEM +rxe_b: this user may not open /dev/infiniband/uverbs1$'
  expect_log doctor '^warning +memlock: 64KiB for this user'
}

case_doctor_tries_each_route() {
  start_server server 0.0.0.0:7473
  cat >relay.yaml <<-END
	routes:
	- {name: good, listen: "192.0.2.1:7471", to: "198.51.100.1:7473"}
	- {name: wrong, listen: "192.0.2.1:7472", to: "198.51.100.1:7472"}
	- {name: absent, listen: "192.0.2.77:7471", to: "203.0.113.1:7472"}
	- {name: taken, listen: "192.0.2.1:7473", to: "server.invalid:7472"}
	END
  start doctor ibrelay doctor --config relay.yaml
  finish doctor 1
  expect_log doctor '^ok +route good: can listen on 192.0.2.1:7471, on rxe_a:1$'
  expect_log doctor '^ok +route good: has a path to 198.51.100.1:7473, from 198.51.100.1 on rxe_b:1$'
  expect_log doctor '^ok +route good: backend 198.51.100.1:7473 passes its health check$'
  expect_log doctor '^PROBLEM +route wrong: backend 198.51.100.1:7472 fails .*nothing listens'
  expect_log doctor '^PROBLEM +route absent: cannot listen on 192.0.2.77: this machine lacks'
  expect_log doctor '^ +fix: sudo ip address add 192.0.2.77/24 dev port_a$'
  expect_log doctor '^PROBLEM +route absent: has no path to 203.0.113.1: '
  expect_log doctor '^warning +route taken: cannot listen on 192.0.2.1:7473: it is taken'
  expect_log doctor '^PROBLEM +route taken: cannot resolve the name server.invalid$'
  start flags ibrelay doctor --listen 192.0.2.1:7471 --to 198.51.100.1:7473
  finish flags
  expect_log flags '^ok +route 192.0.2.1:7471: has a path to 198.51.100.1:7473'
  expect_equal "$(count_log doctor ' fix: ')" "$(count_log doctor '^(warning|PROBLEM)')" fixes
}

# relays_traffic COMMAND...: COMMAND is an ibrelay program, which must carry a verified stream.
relays_traffic() {
  start_server server on peers 198.51.100.2:7471 --connections 1
  start relay "$@" run --listen 192.0.2.1:7471 --to 198.51.100.2:7471
  await_ready relay
  start_client client on peers 192.0.2.1:7471 --messages 50
  finish client
  finish server
  expect_equal "$(total_of server received)" 50
  expect_equal "$(total_of client received)" 50
}

case_the_unpacked_package_relays_as_a_user() {
  dpkg-deb --extract "$package" /opt/unpacked
  relays_traffic as_user /opt/unpacked/usr/bin/ibrelay
  expect_equal "$(stat -c %U "/proc/$(pid_of relay)")" nobody "the relay's user"
  stop relay
}

long_case_a_build_from_a_clone_relays() {
  relays_traffic "$BUILD_DIR/clone/ibrelay"
  stop relay
}

# The arguments are those that dpkg gives.
case_only_removing_the_package_stops_the_service() {
  dpkg-deb --control "$package" /run/control
  mkdir -p /run/fake /run/systemd/system
  defer rm -r /run/fake /run/systemd
  printf '#!/bin/sh\necho "$*" >>/run/fake/calls\n' >/run/fake/systemctl
  chmod +x /run/fake/systemctl
  ln -s /bin/true /run/fake/systemd-sysusers
  local PATH=/run/fake:$PATH
  /run/control/prerm upgrade 2
  /run/control/postrm upgrade 2
  /run/control/postinst configure 1
  expect_equal "$(</run/fake/calls)" daemon-reload "what an upgrade asks of systemd"
  /run/control/prerm remove
  expect_match "$(</run/fake/calls)" 'disable --now ibrelay.service'
}

has_restarted() { (($(in_systemd systemctl show --property NRestarts --value ibrelay) >= $1)); }

long_case_the_service_runs_hardened_and_outlives_an_upgrade() {
  local before
  cp "$package" /opt/ibrelay.deb
  boot_systemd
  defer in_systemd journalctl --no-pager --unit ibrelay
  in_systemd dpkg --install /opt/ibrelay.deb
  expect_status 3 in_systemd systemctl is-active ibrelay
  in_systemd systemctl start ibrelay
  before=$(in_systemd systemctl show --property MainPID --value ibrelay)
  expect_equal "$(in_systemd stat -c %U "/proc/$before")" ibrelay "the service's user"
  expect_equal "$(in_systemd stat -c '%a %G' /run/ibrelay/admin.sock)" '660 ibrelay'

  start_server server on peers 198.51.100.2:7471 --connections 1
  start_client client on peers 192.0.2.1:7471 --until-signal --pace 250
  await_traffic client
  echo '# mine' >>/etc/ibrelay/ibrelay.yaml
  in_systemd systemctl reload ibrelay
  in_systemd dpkg --install /opt/ibrelay.deb
  expect_equal "$(in_systemd systemctl show --property MainPID --value ibrelay)" "$before" "the pid"
  expect_match "$(</etc/ibrelay/ibrelay.yaml)" '# mine'
  in_systemd /usr/bin/ibrelay upgrade
  expect_match "$(in_systemd /usr/bin/ibrelay status)" 'example.*current.*retiring'
  await_traffic client
  stop client
  finish server

  # A driver reload that outlasts systemd's usual limit of five starts.
  rdma link delete rxe_a
  rdma link delete rxe_b
  await_timeout=400 await has_restarted 6
  add_device a
  add_device b
  await in_systemd /usr/bin/ibrelay ready
  before=$(in_systemd systemctl show --property MainPID --value ibrelay)

  in_systemd dpkg --purge ibrelay
  in_systemd test ! -e "/proc/$before"
}

case_a_floating_address_follows_the_ready_relay() {
  local guest
  start_server server on peers 198.51.100.2:7471
  # Spinning workers would leave keepalived little of the guest's one CPU.
  { cat "$SOURCE_DIR/config/floating.yaml" && echo 'spin: 0'; } >"$OUT/floating.yaml"
  for guest in relay relay2; do
    start $guest on $guest ibrelay run --config "$OUT/floating.yaml"
    await_ready $guest
  done
  defer rm -f /usr/bin/ibrelay
  defer ip address flush dev port_a to 192.0.2.10
  start keepalived run_keepalived keepalived.conf
  await holds_floating_address
  start keepalived2 on relay2 run_keepalived keepalived.conf
  await_log keepalived2 'relay_ready\) succeeded'

  # Whichever relay holds the address, draining the other leaves it on this one.
  on relay2 ibrelay drain
  await_log keepalived2 'priority from 100 to 50'
  await holds_floating_address
  ibrelay drain
  await_log keepalived 'priority from 100 to 50'
  holds_floating_address || on relay2 holds_floating_address
  on relay2 ibrelay resume
  await on relay2 holds_floating_address
  await lacks_floating_address
  ibrelay resume

  on relay2 set_link port_b down
  await holds_floating_address
  expect_status 1 on relay2 ibrelay ready
  on relay2 renew_device b
  await on relay2 ibrelay ready
  await on relay2 lacks_floating_address

  start_client first on peers 192.0.2.10:7471 --until-signal --pace 250
  await_traffic first
  crash relay
  finish first 3
  await on relay2 holds_floating_address
  await lacks_floating_address

  start_client second on peers 192.0.2.10:7471 --messages 50
  finish second
  expect_equal "$(total_of second received)" 50
  await_log relay2 'connection closed'
}
