# shellcheck shell=bash
# lab: --cpus 1 --card connectx
# ib_send_bw on the emulated ConnectX: its rate, and the CPU time that each relay spends on a message.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

server_port=7500
declare -A port_of=([verbs]=7501 [mlx5]=7502 [wide]=7503 [textbook]=7504 [copying]=7505)
declare -A connections_of=()

# stream CONTENDER SIZE: the CPU time is that of the threads that carry messages, so it leaves out
# setting up the connection.
stream() {
  local rate cpu_us count=$(($2 > 4096 ? 300 : $2 > 64 ? 3000 : 10000))
  case $1 in
    verbs | mlx5 | wide)
      cpu_us=$(cpu_us_of "$(pid_of "$1")" ^w-)
      stream_rate "$near:${port_of[$1]}" $server_port "$2" $count
      cpu_us=$(($(cpu_us_of "$(pid_of "$1")" ^w-) - cpu_us))
      ;;
    *)
      stream_rate "$near:${port_of[$1]}" $server_port "$2" $count
      # ib_send_bw has a second connection, which carries only its parameters and results.
      connections_of[$1]=$((${connections_of[$1]:-0} + 2))
      await_log "$1" closed "${connections_of[$1]}"
      cpu_us=$(($(sed -n 's/.*cpu_us=/+/p' "$CASE_DIR/$1.log" | tail -n 2)))
      ;;
  esac
  sample "ib_send_bw.$2.$1" "$rate" 0.000001
  sample "cpu_us.$2.$1" "$cpu_us" $count
}

# start_contender NAME OPTION...
start_contender() {
  start_sleeping_relay "$1" --listen "$near:${port_of[$1]}" --to "$far:$server_port" "${@:2}"
}

case_measure() {
  local run size contender
  start textbook textbook_relay "$near:${port_of[textbook]}" "$far:$server_port"
  start copying textbook_relay "$near:${port_of[copying]}" "$far:$server_port" --copy
  for contender in textbook copying; do await_ready $contender; done
  start_contender verbs
  start_contender mlx5 --data-path mlx5
  # This has as many buffers as the copying relay.
  start_contender wide --data-path mlx5 --window 128
  expect_log mlx5 'using the direct data path' 2

  for ((run = 0; run < RUNS; run++)); do
    for size in 64 4096 65536; do
      for contender in verbs mlx5 wide textbook copying; do stream $contender $size; done
    done
  done
}
