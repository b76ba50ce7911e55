# shellcheck shell=bash
# lab: --cpus 1
# fio on one NVMe target: direct, through ibrelay, and through the kernel's host and target.

# shellcheck source=common.sh
source "$SOURCE_DIR/bench/lab/common.sh"
# shellcheck source=../../tests/lab/lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

nqn=nqn.2014-08.org.example
contenders=(direct ibrelay gateway)

# attach NAME ADDRESS:PORT: with the queue depth that the relay allows by default.
attach() { nvme_attach "$2" "$nqn:$1" --queue-size 64; }

# A subsystem for each path, or the host would merge them. All are the same disk.
set_up_paths() {
  local disk name
  disk=$(ram_disk 64M)
  dd if=/dev/zero of="$disk" bs=1M count=64 oflag=direct status=none
  for name in direct ibrelay behind_gateway; do nvme_export $nqn:$name "$disk"; done
  nvme_listen 1 $far:4420 $nqn:direct
  ln -s "$nvmet"/subsystems/$nqn:{ibrelay,behind_gateway} "$nvmet/ports/1/subsystems/"
  attach direct $far:4420

  start_sleeping_relay relay --listen $near:4421 --to $far:4420 --protocol nvme-of \
    --allow "$near"
  attach ibrelay $near:4421

  attach behind_gateway $far:4420
  nvme_export $nqn:gateway "$(nvme_namespace $nqn:behind_gateway)"
  nvme_listen 2 $near:4422 $nqn:gateway
  attach gateway $near:4422
}

# run_fio MILLISECONDS: every job once, in one process, because fio is slow to start.
run_fio() {
  local jobs=() size direction contender
  for size in 4096 131072; do
    for direction in read write; do
      for contender in "${contenders[@]}"; do
        jobs+=(--name="$size.$direction.$contender" --stonewall --bs="$size" --rw="rand$direction"
          --filename="${disk_of[$contender]}")
      done
    done
  done
  fio --minimal --thread --ioengine=libaio --direct=1 --iodepth=32 --time_based --runtime="$1ms" \
    "${jobs[@]}"
}

case_measure() {
  local run contender fields
  local -A disk_of=()
  set_up_paths
  for contender in "${contenders[@]}"; do disk_of[$contender]=$(nvme_namespace "$nqn:$contender"); done

  # The emulator translates code when it first runs.
  run_fio 100 >fio.log
  for ((run = 0; run < RUNS; run++)); do
    run_fio $((3 * MILLISECONDS)) >fio.log
    # The fields are the job's name, its error, and what it read and wrote in KiB/s.
    while IFS=';' read -ra fields; do
      expect_equal "${fields[4]}" 0 "the error of ${fields[2]}"
      sample "mib_per_second.${fields[2]}" $((fields[6] + fields[47])) 1024
    done <fio.log
  done
  expect_no_log relay 'connection closed'
}
