# shellcheck shell=bash
# lab: --three --guest server2=b:198.51.100.3 --cpus client=2 --card connectx
# also: rxe direct
# One address in front of two arrays, and hosts and subsystems that are allowed by name.

# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"

front=192.0.2.1
prefix=nqn.2014-08.org.example

# offer ADDRESS NAME...: subsystems on one target port, each with a disk that starts with its name.
offer() {
  local name disk
  for name in "${@:2}"; do
    disk=$(ram_disk 64M)
    echo "$name" | dd of="$disk" conv=fsync status=none
    nvme_export "$prefix:$name" "$disk"
    [[ -d $nvmet/ports/1 ]] || nvme_describe_address $nvmet/ports/1 "$1:4420"
    ln -s "$nvmet/subsystems/$prefix:$name" $nvmet/ports/1/subsystems/
  done
}

suite_setup() {
  start first on server offer 198.51.100.2 secret red hidden green
  start second on server2 offer 198.51.100.3 blue
  on client modprobe nvme-rdma
  finish first
  finish second
}

# host_runs COMMAND HOST [OPTION]...
host_runs() {
  on client nvme "$1" --transport rdma --traddr $front --trsvcid 4420 --hostnqn "$prefix:$2" "${@:3}"
}

# listed HOST: prints the storage subsystems in the discovery log.
listed() {
  host_runs discover "$1" --output-format json |
    jq -r '[.records[].subnqn | select(endswith("discovery") | not) | split(":")[1]] | sort | join(" ")'
}

name_on_disk() {
  await nvme_namespace "$prefix:$1" >/dev/null
  head -n 1 "$(nvme_namespace "$prefix:$1")"
}

case_one_address_fronts_two_arrays() {
  cat >relay.yaml <<EOT
routes:
  - listen: $front
    protocol: nvme-of
    allow: 192.0.2.0/24
    to:
      - {name: one, address: 198.51.100.2, subsystems: [$prefix:red]}
      - {name: two, address: 198.51.100.3, subsystems: [$prefix:blue]}
EOT
  start_relay --config relay.yaml
  expect_equal "$(listed host)" 'blue red'
  defer on client nvme disconnect-all
  host_runs connect-all host --keep-alive-tmo 60
  expect_equal "$(on client name_on_disk red) $(on client name_on_disk blue)" 'red blue'
  on client verify_with_fio "$(on client nvme_namespace $prefix:blue)" 2

  ibrelay status --storage >storage.log
  expect_log storage " two +3 .* $prefix:blue +$prefix:host"
  ibrelay status --json | jq -e '.storage_clients[] | select(.backend == "two") | .commands |
    .bytes.write >= 2000000 and .bytes.read >= .bytes.write and .microseconds.server > 0'

  expect_failure host_runs connect host --nqn $prefix:green
  await_log relay "no backend lists the subsystem .*$prefix:green"
  on client nvme disconnect --nqn $prefix:blue
  await_log relay "connection closed .*host=$prefix:host subsystem=$prefix:blue queue=2"
  ibrelay drain --backend two
  expect_failure host_runs connect host --nqn $prefix:blue
  await_log relay 'reason=draining'
  # The host had an answer, and did not wait for its timeout.
  on client dmesg | grep -E 'Connect command failed.* 385|controller is busy'
  expect_no_log relay abnormally
}

case_hosts_and_subsystems_are_allowed_by_name() {
  start_relay --listen $front --to 198.51.100.2 --protocol nvme-of --allow 192.0.2.0/24 \
    --allow-hosts $prefix:host \
    --allow-subsystems $prefix:red --allow-subsystems $prefix:green
  expect_equal "$(listed host)" 'green red'
  expect_failure host_runs discover stranger
  expect_failure host_runs connect stranger --nqn $prefix:red
  expect_failure host_runs connect host --nqn $prefix:secret
  await_log relay 'connection rejected.*reason=denied' 3
  on client dmesg | grep "Connect for subsystem $prefix:secret is not allowed"

  defer on client nvme disconnect-all
  host_runs connect-all host --keep-alive-tmo 60
  expect_equal "$(on client name_on_disk red) $(on client name_on_disk green)" 'red green'
  expect_no_log relay abnormally
}
