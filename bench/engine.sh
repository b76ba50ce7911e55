# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# The sections of bench/run that need no guest. Rates are in millions for each second of CPU time.

# Each is a name and the options of engine_bench. These run on the verbs path.
engine_cases=(
  'batch_32 --batch 32'
  'large_messages --size 1048576'
  'idle --idle 10000'
  'idle_small_queues --idle 10000 --max-cqe 32767'
  'busy --connections 1024'
)
# These run once for each data path.
mlx5_cases=(
  'bare_32 --loop bare'
  'batch_32'
  'bare_1 --loop bare --batch 1'
  'batch_1 --batch 1'
  'interleaved_64 --connections 64 --interleave'
  'bare_1024 --loop bare --connections 1024 --interleave'
  'interleaved_1024 --connections 1024 --interleave'
  'nvme_read --nvme read'
  'nvme_write --nvme write'
  'nvme_256 --nvme read --connections 256 --interleave'
  'tunnel --tunnel 1'
)
# So do these, under cachegrind.
counted_cases=(
  'bare_32 --loop bare --batch 32'
  'batch_32 --batch 32'
  'bare_1 --loop bare --batch 1'
  'batch_1 --batch 1'
  'bare_1024 --loop bare --connections 1024 --interleave'
  'interleaved_1024 --connections 1024 --interleave'
  'tunnel_1 --tunnel 1 --batch 1'
  'tunnel_256 --tunnel 1 --connections 256 --interleave'
  'nvme_256 --nvme read --connections 256 --interleave'
)
# Each other feature, at a small size and at a large one.
feature_cases=(
  'nvme_large --nvme read --size 524288'
  'nfs_read --nfs read'
  'nfs_write --nfs write'
  'nfs_large --nfs read --size 1048576'
  'iser_read --iser read'
  'iser_write --iser write'
  'iser_large --iser read --size 524288'
  'tunnel_gathered --tunnel 1 --size 4096'
  'tunnel_large_write --tunnel 1 --size 1048576'
  'tunnel_read --tunnel 1 --reads'
  'tunnel_large_read --tunnel 1 --reads --size 1048576'
  'datagrams --datagrams'
  'single_datagrams --datagrams --batch 1 --size 4096'
)
charged_cases=(
  'message --batch 1'
  'batch_32 --batch 32'
  'nvme_read --batch 1 --nvme read'
  'nvme_write --batch 1 --nvme write'
  'tunnel --batch 1 --tunnel 1'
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

# sample_instructions NAME FUNCTION COMMAND...: samples what callgrind counts in that function for
# each message, with and without the pretend card's own work. The command is given the number of
# messages last, and may print the number that it really carried.
sample_instructions() {
  local messages=${counted_messages:-320000} carried
  valgrind --quiet --tool=callgrind --callgrind-out-file="$scratch/callgrind" \
    --compress-strings=no --toggle-collect="$2" "${@:3}" "$messages" >"$scratch/output"
  carried=$(sed -n 's/^messages=\([0-9]*\).*/\1/p' "$scratch/output")
  # A call's cost is on the second line after the one that names its target.
  awk -v name="$1" -v messages="${carried:-$messages}" '
    /^summary: / { total = $2 }
    /^cfn=.*(device|Sink)::work\(/ { cost_line = NR + 2 }
    NR == cost_line { card += $2 }
    END {
      print "instructions." name, total, messages
      print "own_instructions." name, total - card, messages
      exit !(card > 0 && total > card)
    }' "$scratch/callgrind" || die "callgrind counted nothing in $2"
}

# sample_engine_rate and sample_engine_instructions take a name, then options of engine_bench.
sample_engine_rate() { sample "rate.$1" engine_rate "${@:2}"; }

sample_engine_instructions() {
  sample_instructions "$1" '*::run_until*' "$build_dir/bench/engine_bench" "${@:2}" --counts --messages
}

# count_events MESSAGES OPTION...: prints the messages that engine_bench carried, its instructions
# and its data misses in a last-level cache of 1 MiB, and then the pretend card's part of those two.
# The card's part includes the peers that it plays.
count_events() {
  valgrind --quiet --tool=cachegrind --cache-sim=yes --trace-children=yes --D1=32768,8,64 \
    --LL=1048576,16,64 --cachegrind-out-file="$scratch/cachegrind" --log-file="$scratch/valgrind" \
    "$build_dir/bench/engine_bench" "${@:2}" --counts --messages "$1" >"$scratch/output"
  awk -v messages="$(sed -n 's/^messages=\([0-9]*\).*/\1/p' "$scratch/output")" '
    /^events: / { for (field = 2; field <= NF; field++) column[$field] = field }
    /^fn=/ { is_card = /^fn=[^(]*(pretend_card|bench::device)::|::(speak|hear)\(/ }
    /^[0-9]/ {
      instructions[is_card] += $column["Ir"]
      misses[is_card] += $column["DLmr"] + $column["DLmw"]
    }
    END {
      printf "%.0f %.0f %.0f %.0f %.0f\n", messages, instructions[0] + instructions[1],
        misses[0] + misses[1], instructions[1], misses[1]
      exit !(instructions[0] && instructions[1])
    }' "$scratch/cachegrind" || die "cachegrind cannot tell the relay from the card"
}

# sample_events NAME OPTION...: the difference between two runs leaves out their start and end.
sample_events() {
  local short long messages instructions misses card_instructions card_misses
  short=$(count_events 150000 "${@:2}")
  long=$(count_events 300000 "${@:2}")
  read -r messages instructions misses card_instructions card_misses < <(
    awk '{ for (field = 1; field <= 5; field++) printf "%.0f ", $(field + 5) - $field; print "" }' \
      <<<"$short $long")
  echo "instructions.$1 $instructions $messages"
  echo "own_instructions.$1 $((instructions - card_instructions)) $messages"
  echo "misses.$1 $misses $messages"
  echo "own_misses.$1 $((misses - card_misses)) $messages"
}

measure_counts() {
  local each words path
  for each in "${counted_cases[@]}"; do
    read -ra words <<<"$each"
    for path in verbs mlx5; do sample_events "${words[0]}.$path" --data-path $path "${words[@]:1}"; done
  done
  for each in "${charged_cases[@]}"; do
    read -ra words <<<"$each"
    "$build_dir/bench/engine_bench" --charges 20000 "${words[@]:1}" | tr ' ' '\n' |
      sed "s/=/.${words[0]} /"
  done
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
  "sample_engine_$1" textbook.verbs --loop textbook
  for each in "${mlx5_cases[@]}"; do
    read -ra words <<<"$each"
    for path in verbs mlx5; do
      "sample_engine_$1" "${words[0]}.$path" --data-path $path "${words[@]:1}"
    done
  done
}

measure_mlx5() {
  local cpus run path on
  find_cpus
  for ((run = 0; run < runs; run++)); do
    sample_mlx5_cases rate
    for path in verbs mlx5; do
      on=(--data-path "$path")
      sample "rate.lanes_apart.$path" engine_rate "${on[@]}" --workers 2
      sample "rate.two_workers.$path" engine_rate "${on[@]}" --workers 2 --connections 2 \
        --lanes together
      sample "rate.two_processes.$path" two_processes_rate "${on[@]}"
    done
  done
  sample_mlx5_cases instructions
}

# sample_feature_cases rate|instructions
sample_feature_cases() {
  local each words path counted_messages=32000
  for each in "${feature_cases[@]}"; do
    read -ra words <<<"$each"
    for path in verbs mlx5; do
      # The direct path has no datagrams.
      [[ $path == verbs || $each != *--datagrams* ]] || continue
      "sample_engine_$1" "${words[0]}.$path" --data-path $path "${words[@]:1}"
    done
  done
}

measure_features() {
  local run
  for ((run = 0; run < runs; run++)); do sample_feature_cases rate; done
  sample_feature_cases instructions
}

measure_engine() {
  local cpus run each words contender
  find_cpus
  for ((run = 0; run < runs; run++)); do
    for each in "${engine_cases[@]}"; do
      read -ra words <<<"$each"
      sample_engine_rate "${words[@]}"
    done
    for contender in raw library; do
      sample "rate.send_$contender" rate_of taskset -c "${cpus[-1]}" \
        "$build_dir/bench/library_bench" $contender $((milliseconds * 20000))
    done
  done

  for each in "${engine_cases[@]}"; do
    read -ra words <<<"$each"
    sample_engine_instructions "${words[@]}"
  done
  for contender in raw library; do
    sample_instructions "send_$contender" '*::send_*' "$build_dir/bench/library_bench" $contender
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
    sample_engine_instructions "${words[0]}.whole" "${words[@]:1}"
    sample_engine_instructions "${words[0]}.borrowing" "${words[@]:1}" --borrow
  done
}

measure_tunnel_on_pretend_card() {
  local run each
  for ((run = 0; run < runs; run++)); do
    sample rate.messages engine_rate
    for each in 1 32; do sample rate.writes_$each engine_rate --tunnel $each; done
  done
  sample_engine_instructions messages
  for each in 1 32; do sample_engine_instructions writes_$each --tunnel $each; done
  for each in plain near far far_batched; do
    sample_instructions $each '*::send_writes*' "$build_dir/bench/host_bench" $each
  done
}
