# shellcheck shell=bash
# A real systemd, in namespaces of its own on this guest.

in_systemd() { nsenter --target "$(pgrep -xo systemd)" --mount --pid --cgroup "$@"; }

boot_systemd() {
  # Indexing every manual page would take an emulated machine many minutes.
  rm -f /var/lib/man-db/auto-update
  # This service would empty /tmp, where the case's own files are.
  ln -sf /dev/null /etc/systemd/system/systemd-tmpfiles-setup.service
  start systemd env container=lab unshare --fork --kill-child --pid --mount-proc --cgroup sh -ec '
    umount /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs run /run
    exec /lib/systemd/systemd --unit=basic.target'
  await pgrep -xo systemd
  await_timeout=400 await in_systemd systemctl is-active --quiet basic.target
}
