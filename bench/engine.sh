# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# The engine section of bench/run. Rates are in millions a second.

# Each is a name and the options of engine_bench.
engine_cases=(
  'large_messages --size 1048576'
  'idle --idle 10000'
  'batch_32 --batch 32'
  'idle_small_queues --idle 10000 --max-cqe 32767'
  'busy --connections 1024'
  'busy_interleaved --connections 1024 --interleave'
  'batch_1 --batch 1'
  'nvme_read --nvme read'
  'nvme_write --nvme write'
)

# testpmd_rate BURST: both ports' packets, over the first whole second of forwarding.
testpmd_rate() {
  local output libraries
  libraries=$(dirname "$dpdk"/usr/lib/*/librte_eal.so)
  exec {output}< <(
    LD_LIBRARY_PATH=$libraries exec timeout 60 "$dpdk/usr/bin/dpdk-testpmd" \
      -l "${cpus[-2]},${cpus[-1]}" --no-huge -m 512 --no-pci --no-shconf --no-telemetry \
      -d librte_net_null.so -d librte_mempool_ring.so --vdev net_null0 --vdev net_null1 \
      -- --forward-mode=io --burst="$1" --total-num-mbufs=8192 --stats-period 1 --no-mlockall \
      2>"$scratch/testpmd"
  )
  local testpmd=$! label rate _ reports=0 sum=0
  # The first report, of two lines, comes at the start and says 0.
  while ((reports < 4)) && read -r label rate _ <&"$output"; do
    [[ $label != Tx-pps: ]] || reports=$((reports + 1)) sum=$((sum + rate))
  done
  ((reports == 4 && sum > 0)) || die "testpmd forwarded nothing: $(tail -n 5 "$scratch/testpmd")"
  kill -INT $testpmd
  cat <&"$output" >/dev/null
  echo "$sum 1000000"
}

# rate_of COMMAND...: the number that it prints first.
rate_of() {
  local output
  output=$("$@")
  echo "${output%% *}"
}

engine_rate() { rate_of "$build_dir/bench/engine_bench" --seconds "${milliseconds}e-3" "$@"; }

# What two CPUs give when nothing is shared, which bounds what two workers can get from them.
two_processes_rate() {
  local cpu
  for cpu in "${cpus[@]: -2}"; do
    taskset -c "$cpu" "$build_dir/bench/engine_bench" --seconds "${milliseconds}e-3" &
  done | awk '{ sum += $1 } END { print sum; exit NR != 2 }'
}

# sample NAME COMMAND...
sample() {
  local value
  value=$("${@:2}")
  echo "$1 $value"
}

# instructions_in FUNCTION COMMAND...: prints callgrind's count, and keeps the command's output.
instructions_in() {
  valgrind --quiet --tool=callgrind --callgrind-out-file="$scratch/callgrind" \
    --toggle-collect="$1" "${@:2}" >"$scratch/output"
  sed -n 's/^summary: \([1-9][0-9]*\)$/\1/p' "$scratch/callgrind" | grep . ||
    die "callgrind counted nothing in $1"
}

engine_instructions() {
  local total
  total=$(instructions_in '*Rig::run_until*' "$build_dir/bench/engine_bench" --counts \
    --messages 300000 "$@")
  echo "$total $(sed -n 's/^messages=\([0-9]*\).*/\1/p' "$scratch/output")"
}

library_instructions() {
  local sends=320000 total
  total=$(instructions_in '*::send_*' "$build_dir/bench/library_bench" "$1" $sends)
  echo "$total $sends"
}

measure_engine() {
  local dpdk cpus run each words contender
  mapfile -t cpus < <(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status | tr , '\n' |
    awk -F- '{ for (cpu = $1; cpu <= $NF; cpu++) print cpu }')
  ((${#cpus[@]} > 1)) || die "the engine section needs two CPUs"
  dpdk=$("$source_dir/scripts/unpack" dpdk-dev)

  for ((run = 0; run < runs; run++)); do
    sample rate.testpmd_1 testpmd_rate 1
    sample rate.testpmd_32 testpmd_rate 32
    for each in "${engine_cases[@]}"; do
      read -ra words <<<"$each"
      sample "rate.${words[0]}" engine_rate "${words[@]:1}"
    done
    sample rate.two_workers engine_rate --workers 2
    sample rate.two_processes two_processes_rate
    for contender in raw library; do
      sample "rate.send_$contender" rate_of taskset -c "${cpus[-1]}" \
        "$build_dir/bench/library_bench" $contender $((milliseconds * 100000))
    done
  done

  for each in "${engine_cases[@]}"; do
    read -ra words <<<"$each"
    sample "instructions.${words[0]}" engine_instructions "${words[@]:1}"
  done
  for contender in raw library; do
    sample "instructions.send_$contender" library_instructions $contender
  done
}

host_instructions() {
  local writes=320000
  echo "$(instructions_in '*::send_writes*' "$build_dir/bench/host_bench" "$1" $writes) $writes"
}

measure_tunnel_on_null_device() {
  local run each
  for ((run = 0; run < runs; run++)); do
    sample rate.messages engine_rate
    for each in 1 32; do sample rate.writes_$each engine_rate --tunnel $each; done
  done
  sample instructions.messages engine_instructions
  for each in 1 32; do sample instructions.writes_$each engine_instructions --tunnel $each; done
  for each in plain near far; do sample instructions.$each host_instructions $each; done
}
