# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# The sections of bench/run that need no guest. Rates are in millions for each second of CPU time.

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
# These run on libmlx5, once for each data path.
mlx5_cases=(
  'bare_32 --loop bare'
  'batch_32'
  'bare_1 --loop bare --batch 1'
  'batch_1 --batch 1'
  'interleaved_64 --connections 64 --interleave'
  'interleaved_1024 --connections 1024 --interleave'
  'nvme_read --nvme read'
  'nvme_write --nvme write'
  'tunnel --tunnel 1'
)

# rate_of COMMAND...: the number that it prints first.
rate_of() {
  local output
  output=$("$@")
  echo "${output%% *}"
}

engine_rate() { rate_of "$build_dir/bench/engine_bench" --seconds "${milliseconds}e-3" "$@"; }

# two_processes_rate OPTION...: what two CPUs give when nothing is shared, which bounds what two
# workers can get from them.
two_processes_rate() {
  local cpu
  for cpu in "${cpus[@]: -2}"; do
    taskset -c "$cpu" "$build_dir/bench/engine_bench" --seconds "${milliseconds}e-3" "$@" &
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
  valgrind --quiet --tool=callgrind --trace-children=yes --callgrind-out-file="$scratch/callgrind" \
    --toggle-collect="$1" "${@:2}" >"$scratch/output"
  sed -n 's/^summary: \([1-9][0-9]*\)$/\1/p' "$scratch/callgrind" | grep . ||
    die "callgrind counted nothing in $1"
}

engine_instructions() {
  local total
  total=$(instructions_in '*::run_until*' "$build_dir/bench/engine_bench" --counts \
    --messages 300000 "$@")
  echo "$total $(sed -n 's/^messages=\([0-9]*\).*/\1/p' "$scratch/output")"
}

library_instructions() {
  local sends=320000 total
  total=$(instructions_in '*::send_*' "$build_dir/bench/library_bench" "$1" $sends)
  echo "$total $sends"
}

# Sets `cpus` to those that this process may use.
find_cpus() {
  mapfile -t cpus < <(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status | tr , '\n' |
    awk -F- '{ for (cpu = $1; cpu <= $NF; cpu++) print cpu }')
  ((${#cpus[@]} > 1)) || die "this section needs two CPUs"
}

# sample_mlx5_cases rate|instructions
sample_mlx5_cases() {
  local each words path
  sample "$1.textbook.verbs" "engine_$1" --device mlx5 --loop textbook
  for each in "${mlx5_cases[@]}"; do
    read -ra words <<<"$each"
    for path in verbs mlx5; do
      sample "$1.${words[0]}.$path" "engine_$1" --device mlx5 --data-path $path "${words[@]:1}"
    done
  done
}

measure_mlx5() {
  local cpus run path on
  find_cpus
  for ((run = 0; run < runs; run++)); do
    sample_mlx5_cases rate
    for path in verbs mlx5; do
      on=(--device mlx5 --data-path "$path")
      sample "rate.lanes_apart.$path" engine_rate "${on[@]}" --workers 2
      sample "rate.two_workers.$path" engine_rate "${on[@]}" --workers 2 --connections 2 \
        --lanes together
      sample "rate.two_processes.$path" two_processes_rate "${on[@]}"
    done
  done
  sample_mlx5_cases instructions
}

measure_engine() {
  local cpus run each words contender
  find_cpus
  for ((run = 0; run < runs; run++)); do
    for each in "${engine_cases[@]}"; do
      read -ra words <<<"$each"
      sample "rate.${words[0]}" engine_rate "${words[@]:1}"
    done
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

# Each figure is taken with all memory from the start, and with borrowing.
measure_memory() {
  local run each words
  for each in 'idle_messages messages --idle 10000 --connections 0' \
    'idle_nfs nfs --idle 10000 --connections 0' 'busy_nfs nfs --idle 1900 --connections 100'; do
    read -ra words <<<"$each"
    sample "mib.${words[0]}.whole" engine_rate --footprint "${words[@]:1}"
    sample "mib.${words[0]}.borrowing" engine_rate --footprint "${words[@]:1}" --borrow
  done
  for each in messages 'nvme_read --nvme read --size 16384'; do
    read -ra words <<<"$each"
    for ((run = 0; run < runs; run++)); do
      sample "rate.${words[0]}.whole" engine_rate "${words[@]:1}"
      sample "rate.${words[0]}.borrowing" engine_rate "${words[@]:1}" --borrow
    done
    sample "instructions.${words[0]}.whole" engine_instructions "${words[@]:1}"
    sample "instructions.${words[0]}.borrowing" engine_instructions "${words[@]:1}" --borrow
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
