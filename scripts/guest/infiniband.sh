# shellcheck shell=bash
# A guest's InfiniBand adapters and subnet managers. Its init and the lab's cases both use these.
# PORT is the name of an IPoIB interface, such as port_a.

# card_of PORT: prints rxe, ib or connectx.
card_of() {
  local _card=rxe
  [[ ! -e /run/lab/$1/adapter ]] || read -r _card _ <"/run/lab/$1/adapter"
  echo "$_card"
}

# add_adapter PORT: makes its device and its IPoIB interface, as /run/lab/PORT/adapter describes.
add_adapter() {
  local _card _address _device=rxe_${1#port_} _interface
  read -r _card _address <"/run/lab/$1/adapter"
  rdma link add "$_device" type "$_card" netdev "cable_${1#port_}"
  _interface=("/sys/class/infiniband/$_device/device/net/"*)
  ip -batch - <<<"link set ${_interface[0]##*/} name $1
address add $_address dev $1
link set $1 up"
}

# port_is_up PORT: whether a subnet manager has made it active, and IPoIB has joined its group.
port_is_up() {
  local _state _carrier
  read -r _state <"/sys/class/infiniband/rxe_${1#port_}/ports/1/state" &&
    read -r _carrier <"/sys/class/net/$1/carrier" && [[ $_state == *ACTIVE && $_carrier == 1 ]]
}

guid_of() {
  local _guid
  read -r _guid <"/sys/class/infiniband/rxe_${1#port_}/node_guid"
  echo "0x${_guid//:/}"
}

# start_subnet_manager PORT [OPENSM_OPTION]...: its log, its partitions and the LIDs that it has
# given out are in /run/lab/PORT.
start_subnet_manager() {
  local _folder=/run/lab/$1 _guid
  _guid=$(guid_of "$1")
  [[ -e $_folder/partitions.conf ]] || write_partitions "$1"
  (
    # The subnet outlives the case that restarts its manager, so the manager leaves that cgroup.
    echo $BASHPID >/sys/fs/cgroup/cgroup.procs
    OSM_CACHE_DIR=$_folder OSM_TMP_DIR=$_folder opensm --guid "$_guid" \
      --config "$IBRELAY_SOURCE_DIR/scripts/guest/opensm.conf" --log_file "$_folder/opensm.log" \
      --Pconfig "$_folder/partitions.conf" "${@:2}" &
    echo $! >"$_folder/opensm.pid"
  ) </dev/null >>"$_folder/opensm.out" 2>&1
}

# write_partitions PORT [DEFINITION]...: by default, every port is a full member of one partition.
write_partitions() {
  local _definitions=("${@:2}")
  (($# > 1)) || _definitions=('Default=0x7fff, ipoib : ALL=full')
  printf '%s ;\n' "${_definitions[@]}" >"/run/lab/$1/partitions.conf"
}
