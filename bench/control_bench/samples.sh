# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# The control section of bench/run. Its samples are in microseconds of CPU time.

measure_control() {
  local bench=$build_dir/bench/control_bench/control_bench run protocol routes
  for ((run = 0; run < runs; run++)); do
    for protocol in messages nfs; do
      for routes in 100 1000; do
        "$bench" "$protocol" "$routes" $((10 * routes)) | awk -v size="$protocol.$routes" '{
          print "each." $1 "." size, $3, $2
          print "all." $1 "." size, $3
          print "turn." $1 "." size, $4
        }'
      done
    done
    "$bench" sockets
  done
}
