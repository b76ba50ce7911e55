# shellcheck shell=bash
# lab: --three --package bubblewrap
# label: release
# also: direct
# fixtures: release_images
# The x86-64 packages of scripts/release. tests/release/images.sh makes the images that this runs.

# shellcheck source=../lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../lib/systemd.sh
source "$SOURCE_DIR/tests/lab/lib/systemd.sh"

dist=$SOURCE_DIR/build/dist
made=$BUILD_DIR/release-lab
route=(--listen 192.0.2.1:7471 --to 198.51.100.2:7471)
data_path=(--data-path "$( ((LAB_DIRECT)) && echo mlx5 || echo verbs)")

suite_setup() {
  route_tcp
  chmod a+r "$tunnel_key"
}

# contained COMMAND...: runs it as the first process of a container of $image, which has only what
# docs/install.md asks for: the host's network, /sys, the RDMA devices and a memlock limit.
contained() {
  exec prlimit --memlock=unlimited as_user bwrap --ro-bind "$made/$image" / --unshare-pid --as-pid-1 \
    --proc /proc --ro-bind /sys /sys --dev /dev --dev-bind /dev/infiniband /dev/infiniband \
    --tmpfs /tmp --ro-bind "$OUT" "$OUT" --chdir / --setenv PATH /usr/local/bin:/usr/bin "$@"
}

# Takes the place of the library's function, so that both ends also run the release in $image.
tunnelled() {
  contained ibrelay exec --relay "${relays_of[$LAB_GUEST]}" --key-file "$tunnel_key" -- "$@"
}

start_contained_relay() {
  start relay contained ibrelay run --supervise "${data_path[@]}" "$@"
  await_ready relay
}

# A container's runtime sends SIGTERM to the first process, and bubblewrap passes on no signal.
stop_contained_relay() {
  kill "$(pgrep --parent "$(pid_of relay)")"
  finish relay
}

relays_and_tunnels() {
  start_server server on server 198.51.100.2:7471 --connections 1
  start_contained_relay "${route[@]}"
  start_client client on client 192.0.2.1:7471 --messages 50
  finish client
  finish server
  expect_equal "$(total_of client received)" 50
  stop_contained_relay

  start_contained_relay "${tunnel_route[@]}"
  cross tcp:18515 ibv_rc_pingpong -g "$gid_index" -n 20 -c -e
  expect_log client '^20 iters'
  start server on server tunnelled rping -s -a $server_address -V -C 5
  await_server rdma:7174
  ping_across 5
  stop_contained_relay
  (($(carried_bytes) >= 2 * 20 * 4096)) || fail "the relay carried $(carried_bytes) bytes"
}

long_case_the_tarball_on_the_oldest_libraries() {
  local image=oldest
  relays_and_tunnels
}

long_case_the_tarball_on_debian_13() {
  local image=debian-13
  relays_and_tunnels
}

service_pid() { in_systemd systemctl show --property MainPID --value ibrelay; }

# serves_through_an_upgrade PREFIX CONFIGURATION COMMAND...: the command installs the newer version.
serves_through_an_upgrade() {
  local program=$1/bin/ibrelay before
  defer in_systemd journalctl --no-pager --unit ibrelay
  expect_status 3 in_systemd systemctl is-active ibrelay
  echo '# mine' >>"$2"
  in_systemd systemctl enable --now ibrelay
  before=$(service_pid)
  expect_equal "$(in_systemd stat -c %U "/proc/$before")" ibrelay "the service's user"
  start_server server on server 198.51.100.2:7471 --connections 1
  start_client client on client 192.0.2.1:7471 --until-signal --pace 250
  await_traffic client

  in_systemd "${@:3}"
  expect_equal "$(service_pid)" "$before" "the pid"
  expect_match "$(<"$2")" '# mine'
  in_systemd "$program" upgrade
  expect_match "$(in_systemd "$program" status)" 'example.*current.*retiring'
  await_traffic client
  stop client
  finish server
}

# is_removed_by COMMAND...
is_removed_by() {
  local before
  before=$(service_pid)
  in_systemd "$@"
  in_systemd test ! -e "/proc/$before"
  expect_status 1 test -L /etc/systemd/system/multi-user.target.wants/ibrelay.service
  expect_status 1 test -e /usr/bin/ibrelay -o -e /usr/lib/ibrelay
}

# Each package must make the user itself.
boot_without_ibrelay() {
  sed -i '/^ibrelay:/d' /etc/{passwd,shadow,group,gshadow}
  boot_systemd
}

# card: rxe
long_case_the_deb_is_installed_upgraded_and_removed() {
  boot_without_ibrelay
  in_systemd dpkg --install "$made/earlier.deb"
  serves_through_an_upgrade /usr /etc/ibrelay/ibrelay.yaml dpkg --install "$dist"/ibrelay_*_amd64.deb
  is_removed_by dpkg --remove ibrelay
  expect_match "$(</etc/ibrelay/ibrelay.yaml)" '# mine'
  in_systemd dpkg --purge ibrelay
  expect_status 1 test -e /etc/ibrelay
}

# On Debian, rpm's database is empty, so it cannot check the dependencies.
# card: rxe
long_case_the_rpm_is_installed_upgraded_and_removed() {
  boot_without_ibrelay
  defer rm -rf /etc/ibrelay
  in_systemd rpm --install --nodeps "$made/earlier.rpm"
  serves_through_an_upgrade /usr /etc/ibrelay/ibrelay.yaml \
    rpm --upgrade --nodeps "$dist"/ibrelay-*.x86_64.rpm
  in_systemd rpm --verify --nodeps --noconfig ibrelay
  is_removed_by rpm --erase ibrelay
  expect_match "$(</etc/ibrelay/ibrelay.yaml.rpmsave)" '# mine'
}

# These are the commands of docs/install.md.
# card: rxe
long_case_the_tarball_is_installed_and_upgraded() {
  local unpack=(tar -xf "$dist"/ibrelay-*-linux-x86_64.tar.gz -C /usr/local --strip-components=1
    --no-overwrite-dir)
  boot_without_ibrelay
  "${unpack[@]}"
  install -D -m 644 -t /usr/local/etc/ibrelay /usr/local/share/ibrelay/ibrelay.yaml
  in_systemd systemd-sysusers
  in_systemd systemctl daemon-reload
  serves_through_an_upgrade /usr/local /usr/local/etc/ibrelay/ibrelay.yaml "${unpack[@]}"
  in_systemd systemctl disable --now ibrelay
}
