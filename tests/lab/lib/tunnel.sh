# shellcheck shell=bash
# A tunnel between the guests of --three, and programs that run through it.
# shellcheck disable=SC2034 # the suites use these

hosts=${LAB_GUESTS#relay}
server_address=198.51.100.2
declare -A relays_of=([client]=192.0.2.1 [server]=198.51.100.1)
# If either fabric is InfiniBand, programs are shown one subnet, whose ports have one GID.
gid_index=0
[[ $(card_of port_a) != rxe || $(card_of port_b) != rxe ]] || gid_index=1
tunnel_key=$OUT/tunnel.key
[[ -e $tunnel_key ]] || ibrelay keygen "$tunnel_key"
tunnel_route=(--protocol tunnel --between "192.0.2.1,198.51.100.1"
  --allow "192.0.2.0/24,198.51.100.0/24" --key-file "$tunnel_key")

route_tcp_by() {
  ip -batch - <<<"route add $1 via $2 table 100
rule add ipproto tcp lookup 100"
}

# For guests without --management: TCP crosses the relay's host. RoCE, which is UDP, does not.
route_tcp() {
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip -batch - <<<"rule add iif port_a ipproto udp blackhole
rule add iif port_b ipproto udp blackhole"
  on client route_tcp_by 198.51.100.0/24 192.0.2.1
  on server route_tcp_by 192.0.2.0/24 198.51.100.1
}

# publish_relay ROUTE_OPTION...: adds that relay to the hosts.yaml of every host.
publish_relay() {
  local host earlier=()
  [[ ! -e hosts.yaml ]] || earlier=(--add-to hosts.yaml)
  ibrelay hosts "$@" "${earlier[@]}" >"$OUT/hosts.yaml"
  cp "$OUT/hosts.yaml" .
  for host in $hosts; do on "$host" install -D -m 644 "$OUT/hosts.yaml" /etc/ibrelay/hosts.yaml; done
}

# tunnelled COMMAND...: runs it under `ibrelay exec`, with this guest's relays.
tunnelled() { exec ibrelay exec --relay "${relays_of[$LAB_GUEST]}" --key-file "$tunnel_key" -- "$@"; }

# tunnelled_on_both_fabrics COMMAND...: for a program on the relay's guest that uses both its ports.
tunnelled_on_both_fabrics() { ibrelay exec --relay 192.0.2.1,198.51.100.1 --key-file "$tunnel_key" -- "$@"; }

is_listening_on_tcp() { [[ $(ss -Hltn sport "$1") ]]; }

server_listens() {
  is_running server || fail "the server has ended"
  if [[ $1 == tcp:* ]]; then
    on server is_listening_on_tcp "${1#*:}"
  else
    on server is_listening "${1#*:}"
  fi
}

# await_server tcp:PORT|rdma:PORT
await_server() { await server_listens "$1"; }

# cross tcp:PORT|rdma:PORT COMMAND...: runs a server, and the same command with its address.
cross() {
  start server on server tunnelled "${@:2}"
  await_server "$1"
  start client on client tunnelled "${@:2}" $server_address
  finish client
  finish server
  expect_no_log client '^ibrelay:'
  # With -c, the server of an ibv_*_pingpong reports wrong data, but still exits with 0.
  expect_no_log server '^ibrelay:|invalid data'
}

# ping_across COUNT OPTION...: rping's exit status says nothing, since at its end it may close the
# event channel under its own thread.
ping_across() {
  start client on client tunnelled rping -c -a $server_address -V -v -C "$@"
  finish client any
  finish server any
  expect_log client '^ping data: rdma-ping-' "$1"
  expect_no_log client 'mismatch|^ibrelay:'
}

# cross_with_rsockets_and_synchronous_ids [LAUNCHER...]: both make librdmacm call its own functions.
cross_with_rsockets_and_synchronous_ids() {
  local rstream=(rstream -I 5 -C 4 -S 30000 -T v -T b)
  start server on server tunnelled "$@" "${rstream[@]}"
  await_server rdma:7471
  start client on client tunnelled "$@" "${rstream[@]}" -s $server_address
  finish client
  finish server
  expect_log client '^custom '
  start server on server tunnelled "$@" rdma_server
  await_server rdma:7471
  on client tunnelled "$@" rdma_client -s $server_address
  finish server
  expect_carried $((2 * 5 * 4 * 30000))
}

# carried_bytes [NAME]: the bytes of all requests and datagrams that the relay has logged, both ways.
carried_bytes() {
  awk '{for (i = 1; i <= NF; i++) if (sub(/^(client|server)_bytes=/, "", $i)) sum += $i}
    END {printf "%.0f\n", sum}' "$CASE_DIR/${1:-relay}.log"
}

# expect_carried BYTES [NAME]: stops the relay, through which at least so many must have gone.
expect_carried() {
  local bytes name=${2:-relay}
  stop "$name"
  bytes=$(carried_bytes "$name")
  ((bytes >= $1)) || fail "$name carried $bytes bytes, and not $1"
  expect_no_log "$name" 'abnormally'
}
