# shellcheck shell=bash
# Guests with --management, set up as a cluster is: devices have their usual names, and every host
# has the same /etc/ibrelay/hosts.yaml and runs the same command.
# shellcheck source=tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"

# Open MPI's uct transport takes only a device with such a name.
name_devices_as_mlx5() {
  local device number=0
  for device in /sys/class/infiniband/*; do
    rdma dev set "${device##*/}" name mlx5_$((number++))
  done
}

set_up_site() {
  local host
  for host in $hosts; do on "$host" name_devices_as_mlx5; done
}

# start_site_relay [RUN_OPTION]...
# shellcheck disable=SC2120 # options are optional
start_site_relay() {
  publish_relay "${tunnel_route[@]}"
  start_relay "${tunnel_route[@]}" "$@"
}

# start_second_relay ADDRESS ADDRESS: publishes and starts "second", between those addresses.
start_second_relay() {
  local route=(--protocol tunnel --between "$1,$2" --allow "${1%.*}.0/24,${2%.*}.0/24"
    --key-file "$tunnel_key")
  publish_relay "${route[@]}"
  start second ibrelay run "${route[@]}" --admin-socket "$PWD/second"
  await_ready second
}

# It replaces that of tunnel.sh, so that `cross` and its kin rely on hosts.yaml alone.
tunnelled() { exec ibrelay exec -- "$@"; }

# cross_by_name PORT COMMAND...: as `cross`, for a program that meets its peer over TCP.
cross_by_name() { server_address=server cross "tcp:$1" "${@:2}"; }

# expect_right_results NAME RANKS: the checked_job of that name ends well.
expect_right_results() {
  finish "$1"
  expect_log "$1" '^right MPI_' 12
  expect_log "$1" "^all results are right on $2 ranks"
}

# What MPI_Alltoall, MPI_Put and MPI_Get alone move between two ranks of checked_job.
# shellcheck disable=SC2034 # the suites use it
bytes_between_two_ranks=$((3 * 2 * 65536 * 4))
