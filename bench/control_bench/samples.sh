# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# The control section of bench/run. Its samples are in microseconds of CPU time.

# sample_operations PROTOCOL SIZE SIZE
sample_operations() {
  "$bench" "$@" | awk -v size="$1.$2" '{
    print "each." $1 "." size, $3, $2
    print "all." $1 "." size, $3
    print "turn." $1 "." size, $4
  }'
}

measure_control() {
  local bench=$build_dir/bench/control_bench/control_bench run protocol size
  for ((run = 0; run < runs; run++)); do
    for protocol in messages nfs; do
      for size in 100 1000; do sample_operations $protocol $size $((10 * size)); done
    done
    for size in 32 100; do sample_operations tunnel $size $((size * size)); done
    "$bench" sockets
  done
}
