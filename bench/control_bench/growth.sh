#!/usr/bin/env bash
# Usage: growth.sh CONTROL_BENCH PROTOCOL ROUTES CONNECTIONS MORE_ROUTES MORE_CONNECTIONS
#
# Counts the instructions of each operation in a small relay and in a larger one. It fails if any
# takes over a fifth more for each route or connection in the larger. For a tunnel, the sizes are
# processes and pairs.
set -euo pipefail
bench=$1 protocol=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# count ROUTES CONNECTIONS: prints each operation, and its instructions for each route or connection.
count() {
  local name units part=0 instructions
  valgrind --quiet --tool=callgrind --callgrind-out-file="$scratch/$1" \
    --toggle-collect='ibrelay::bench::Meter::run(*' --dump-before='ibrelay::bench::Meter::report(*' \
    "$bench" "$protocol" "$@" >"$scratch/operations"
  while read -r name units _; do
    part=$((part + 1))
    instructions=$(sed -n 's/^totals: //p' "$scratch/$1.$part")
    echo "$name $((instructions / units))"
  done <"$scratch/operations"
}

count "$3" "$4" >"$scratch/small"
count "$5" "$6" >"$scratch/large"
paste "$scratch/small" "$scratch/large" | awk '
  { grows = $2 == 0 || $4 > 1.2 * $2; failures += grows }
  { printf "%-10s %9d %9d%s\n", $1, $2, $4, grows ? "  grows too fast" : "" }
  END { exit failures > 0 || NR == 0 }'
