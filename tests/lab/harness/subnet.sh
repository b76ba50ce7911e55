# shellcheck shell=bash
# Faults of an InfiniBand subnet. Each function acts on the guest that calls it. The subnet manager
# of a wire starts on the first guest that has that wire.

# shellcheck source=../../../scripts/guest/infiniband.sh
source "$SOURCE_DIR/scripts/guest/infiniband.sh"

adapter_file() { echo "/sys/class/infiniband/rxe_${1#port_}/$2"; }

# pull_cable PORT, plug_cable PORT: the port and the switch both see the link go down or come up.
pull_cable() { echo 0 >"$(adapter_file "$1" cable_plugged)"; }
plug_cable() { echo 1 >"$(adapter_file "$1" cable_plugged)"; }

# degrade_link PORT: the adapter reports 2 Gb/s from now on.
degrade_link() { echo 1 >"$(adapter_file "$1" degraded)"; }

await_port() { await port_is_up "$1"; }

# port_state_of PORT: prints DOWN, INIT, ARMED or ACTIVE.
port_state_of() {
  local _state
  read -r _ _state <"$(adapter_file "$1" ports/1/state)"
  echo "$_state"
}

# adapter_number PORT FILE: prints the number in that file of the adapter, in decimal.
adapter_number() {
  local _number
  _number=$(<"$(adapter_file "$1" "$2")") && [[ $_number ]] && echo $((_number))
}

lid_of() { adapter_number "$1" ports/1/lid; }
manager_lid_of() { adapter_number "$1" ports/1/sm_lid; }

# prints VALUE COMMAND...: whether it does, as in `await prints INIT port_state_of port_a`.
prints() {
  local _output
  _output=$("${@:2}") && [[ $_output == "$1" ]]
}

has_active_mtu() { [[ $(ibv_devinfo -d "rxe_${1#port_}") =~ active_mtu:[[:space:]]+$2\  ]]; }

# limit_mtu PORT 2048|4096: restarts the link with that MTU, which every path to the port then has.
# With less, the port could not join IPoIB's group.
limit_mtu() {
  pull_cable "$1"
  echo "$2" >"$(adapter_file "$1" max_mtu)"
  plug_cable "$1"
  await has_active_mtu "$@"
  await_port "$1"
}

# stop_subnet_manager PORT: kills it. The switch keeps forwarding, but nobody answers a path query.
stop_subnet_manager() {
  local _pid
  read -r _pid <"/run/lab/$1/opensm.pid"
  rm "/run/lab/$1/opensm.pid"
  # It may have ended by itself, if its adapter was removed.
  kill -KILL "$_pid" 2>/dev/null || true
  await test ! -e "/proc/$_pid"
}

count_subnet_ups() { grep -c 'SUBNET UP' "/run/lab/$1/opensm.log" || true; }
has_more_subnet_ups() { (($(count_subnet_ups "$1") > $2)); }

# resume_subnet_manager PORT [OPENSM_OPTION]...: starts it, and waits until it has swept the subnet
# as its master.
resume_subnet_manager() {
  local _before
  _before=$(count_subnet_ups "$1")
  start_subnet_manager "$@"
  await has_more_subnet_ups "$1" "$_before"
}

restart_subnet_manager() {
  stop_subnet_manager "$1"
  resume_subnet_manager "$@"
}

# change_lid PORT GUID LID: restarts the subnet manager on PORT, which gives that GUID a new LID.
change_lid() {
  local _file=/run/lab/$1/guid2lid
  stop_subnet_manager "$1"
  sed -i "/^$2 /d" "$_file"
  printf '%s 0x%04x 0x%04x\n\n' "$2" "$3" "$3" >>"$_file"
  resume_subnet_manager "$1"
}

# set_partitions PORT [DEFINITION]...: has the subnet manager on PORT apply these lines of its
# partitions.conf, or the default. It does so a little later, so await has_pkey.
set_partitions() {
  write_partitions "$@"
  kill -HUP "$(<"/run/lab/$1/opensm.pid")"
}

# has_pkey PORT PKEY, where a P_Key is written as 0x8001.
has_pkey() { grep -qrx "$2" "$(adapter_file "$1" ports/1/pkeys)"; }

# add_partition_interface ADDRESS: makes port_a.8001, in the partition with that P_Key.
add_partition_interface() {
  ip link add link port_a name port_a.8001 type ipoib pkey 0x8001
  ip address add "$1/24" dev port_a.8001
  ip link set port_a.8001 up
}

# drop_mads PORT KIND COUNT: drops the next COUNT management datagrams of that kind that the port
# sends. A count of 0 ends that. The kinds are all of a class, or one message of the CM.
drop_mads() {
  local -A _class_and_attribute=([smp]='81 0' [sa]='03 0' [path]='03 35' [cm]='07 0' [req]='07 10'
    [mra]='07 11' [rej]='07 12' [rep]='07 13' [rtu]='07 14' [dreq]='07 15' [drep]='07 16'
    [sidr_req]='07 17' [sidr_rep]='07 18')
  [[ -v _class_and_attribute[$2] ]] || fail "the kinds are: ${!_class_and_attribute[*]}"
  echo "${_class_and_attribute[$2]} $3" >"$(adapter_file "$1" drop_mads)"
}

# mads_to_drop PORT: prints how many of those have not been sent yet.
mads_to_drop() { adapter_number "$1" drop_mads; }

# take_violations: prints what programs on this guest have done that a card forbids, and forgets it.
take_violations() {
  local _file=/sys/module/soft_ib/parameters/violations _violations
  _violations=$(<$_file) || return
  [[ $_violations ]] || return 0
  echo "$_violations"
  echo >$_file
}

check_cards() {
  local _violations
  [[ -e /sys/module/soft_ib ]] || return 0
  _violations=$(take_violations) || fail "the violations of $LAB_GUEST cannot be read"
  [[ -z $_violations ]] || fail "a card of $LAB_GUEST reports: $_violations"
}
