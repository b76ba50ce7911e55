# shellcheck shell=bash
# Relays, listeners and links.

# start_relay ARGUMENT...: starts `ibrelay run` under the name "relay" and waits until it is ready.
start_relay() {
  start relay ibrelay run "$@"
  await_ready relay
}

await_ready() { await_log "$1" '(: |")ready\b'; }

is_listening() { [[ $(rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*src-addr\ [^\ ]*:$1\  ]]; }

# await_listener PORT: until something on this guest listens on that rdma_cm port.
await_listener() { await is_listening "$1"; }

# impair INTERFACE NETEM_OPTION...: damages what this guest sends there.
impair() { tc qdisc replace dev "$1" root netem limit 100000 "${@:2}"; }

# Taking the interface down instead would leave Soft-RoCE unable to connect ever again.
cut_link() { impair "$1" loss 100%; }

mend_link() { tc qdisc replace dev "$1" root pfifo; }

# renew_device a|b: brings a port back up. Soft-RoCE may never connect again through an interface
# that has been down, so the device is made anew.
renew_device() {
  ip link set "port_$1" up
  rdma link delete "rxe_$1"
  rdma link add "rxe_$1" type rxe netdev "port_$1"
}
