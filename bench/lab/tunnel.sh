# shellcheck shell=bash
# lab: --cpus 1
# perftest through a tunnel, beside its sends through a messages route, and directly.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"

# perftest direct|tunnel|messages PROGRAM OPTION...: leaves the figures of its result in `row`. The
# two ends run only when nothing else would, since some of them spin.
perftest() {
  local program=(chrt --idle 0 "${@:2}" -F -x 1) server=() client=() device=rxe_b target=$far
  if [[ $1 == tunnel ]]; then
    server=(ibrelay exec --relay "$far" --key-file tunnel.key --) device=rxe_a
    client=(ibrelay exec --relay "$near" --key-file tunnel.key --)
  elif [[ $1 == messages ]]; then
    program=(dial_after_listen "${program[@]}" -R) device=rxe_a target=$near
  fi
  if [[ $1 == messages ]]; then
    start server "${program[@]}" -d rxe_b -p 18516
    await_listener 18516
  else
    start server "${server[@]}" "${program[@]}" -d rxe_b
    await is_perftest_waiting
  fi
  # With -e, perftest has been seen to wait for ever, even with no relay.
  read -ra row < <(timeout 120 "${client[@]}" "${program[@]}" -d $device "$target" |
    grep -E '^ [0-9]+ +[0-9]+ ')
  finish server
}

case_measure() {
  local run row path operation bulk=(-s 1048576 -n 40 -t 8 -u 22)
  ibrelay keygen tunnel.key
  start_sleeping_relay tunnel --protocol tunnel --between "$near,$far" \
    --allow 192.0.2.0/24,198.51.100.0/24 --key-file tunnel.key
  start_sleeping_relay messages --listen "$near:18515" --to "$far:18516" --max-message-size 1m \
    --window 8
  for ((run = 0; run < RUNS; run++)); do
    perftest messages ib_send_bw "${bulk[@]}" -e
    sample mib_per_second.send.messages "${row[3]}"
    for operation in write read; do
      for path in direct tunnel; do
        perftest $path ib_${operation}_bw "${bulk[@]}"
        sample mib_per_second.$operation.$path "${row[3]}"
      done
    done
    for operation in send read; do
      for path in direct tunnel; do
        perftest $path ib_${operation}_lat -s 64 -n 200 -e
        sample latency_us.$operation.$path "${row[4]}"
      done
    done
  done
}
