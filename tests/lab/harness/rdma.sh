# shellcheck shell=bash
# Relays, listeners and links.

# start_relay ARGUMENT...: starts `ibrelay run` under the name "relay" and waits until it is ready.
start_relay() {
  start relay ibrelay run "$@"
  await_ready relay
}

await_ready() { await_log "$1" '(: |")ready\b'; }

is_listening() { [[ $(rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*src-addr\ [^\ ]*:$1\  ]]; }

expect_no_listener() { expect_lacks "state LISTEN.*src-addr [^ ]*:$1 " rdma resource show cm_id; }

# await_listener PORT: until something on this guest listens on that rdma_cm port.
await_listener() { await is_listening "$1"; }

listens_on_tcp() { [[ $(ss -Hltn sport "$1") ]]; }

# carrier_of INTERFACE: prints the interface that carries its RDMA traffic. On InfiniBand, that is the
# adapter's cable.
carrier_of() { if [[ -e /run/lab/$1/adapter ]]; then echo "cable_${1#port_}"; else echo "$1"; fi; }

# impair INTERFACE NETEM_OPTION...: damages what this guest sends there.
impair() { tc qdisc replace dev "$(carrier_of "$1")" root netem limit 100000 "${@:2}"; }

# Taking the interface down instead would leave Soft-RoCE unable to connect ever again.
cut_link() { impair "$1" loss 100%; }

mend_link() { tc qdisc replace dev "$(carrier_of "$1")" root pfifo; }

# set_link PORT up|down: as the RDMA port sees it. An InfiniBand port outlives its IPoIB interface.
set_link() {
  case $(card_of "$1"):$2 in
    rxe:*) ip link set "$1" "$2" ;;
    *:up) plug_cable "$1" ;;
    *) pull_cable "$1" ;;
  esac
}

# add_device a|b: makes the device again after `rdma link delete`, on whichever card the wire has.
add_device() {
  if [[ $(card_of "port_$1") == rxe ]]; then
    rdma link add "rxe_$1" type rxe netdev "port_$1"
  else
    add_adapter "port_$1"
    [[ ! -e /run/lab/port_$1/opensm.pid ]] || restart_subnet_manager "port_$1"
    await_port "port_$1"
  fi
}

# renew_device a|b: brings a port back up. Soft-RoCE may never connect again through an interface
# that has been down, so the device is made anew.
renew_device() {
  set_link "port_$1" up
  rdma link delete "rxe_$1"
  add_device "$1"
}
