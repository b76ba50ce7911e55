# shellcheck shell=bash
# A floating address, 192.0.2.10. The guests need --package keepalived.

# run_keepalived EXAMPLE: with the program where the example expects it. On a busy machine, an
# emulated CPU can take longer to start that program than the example allows.
run_keepalived() {
  install "$BUILD_DIR/ibrelay" /usr/bin/ibrelay
  sed 's/timeout 5$/timeout 120/' "$SOURCE_DIR/config/$1" >/run/keepalived.conf
  chmod 644 /run/keepalived.conf
  exec keepalived --dont-fork --log-console --no-syslog --vrrp --use-file /run/keepalived.conf
}

holds_floating_address() { [[ $(ip -brief address show port_a) == *192.0.2.10/* ]]; }
lacks_floating_address() { lacks ' 192\.0\.2\.10/' ip -brief address show port_a; }
