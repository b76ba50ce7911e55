# shellcheck shell=bash
# Linux's NVMe host does the same things to Linux's target directly and through the relay.

# shellcheck source=../lib/checked.sh
source "$SOURCE_DIR/tests/lab/lib/checked.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

front=192.0.2.1:4420 back=198.51.100.1:4421
nqn=nqn.2014-08.org.example:disk
second=$nvmet/subsystems/$nqn/namespaces/2

# fetch WHAT BYTES OPTION...: prints a checksum of what an admin command returns, or its error. The
# buffer is filled first, so that bytes which never arrive show.
fetch() {
  if nvme admin-passthru "$device" --read --raw-binary --prefill 0xa5 --data-len "$2" "${@:3}" \
    >data 2>error; then
    echo "$1 of $2 bytes: ok $(cksum <data)"
  else
    echo "$1 of $2 bytes: $(<error)"
  fi
}

# identify STRUCTURE NAMESPACE
identify() { fetch "identify $1 for $2" 4096 --opcode 6 --cdw10 "$1" --namespace-id "$2"; }

# log_page NUMBER BYTES
log_page() {
  local last=$(($2 / 4 - 1))
  fetch "log $1" "$2" --opcode 2 --namespace-id 0xffffffff \
    --cdw10 $(((last & 0xffff) << 16 | $1)) --cdw11 $((last >> 16))
}

# second_has SECTORS: whether the host sees the second namespace with that size, or "none".
second_has() {
  local size=(/sys/class/nvme-subsystem/*/nvme*n2/size) sectors=none
  [[ ! -e ${size[0]} ]] || read -r sectors <"${size[0]}"
  [[ $sectors == "$1" ]]
}

# observe_second SECTORS: the host learns of a change only through the target's event.
observe_second() {
  await second_has "$1"
  echo "the second namespace has $1 sectors"
  identify 0 2
  identify 2 0
}

change_namespaces() {
  local disk
  disk=$(ram_disk 4M)
  mkdir "$second"
  printf %s "$disk" >"$second/device_path"
  echo 1 >"$second/enable"
  observe_second 8192
  truncate -s 6M "$(<"/sys/block/${disk##*/}/loop/backing_file")"
  losetup --set-capacity "$disk"
  echo 1 >"$second/revalidate_size"
  observe_second 12288
  echo 0 >"$second/enable"
  rmdir "$second"
  observe_second none
}

# transcript ADDRESS:PORT
transcript() {
  local device size firmware=3 effects=5 access_states=12 unknown=0xc7
  nvme_attach "$1" $nqn >/dev/null
  device=$(nvme_controller "$1" $nqn)
  device=/dev/${device##*/}
  # The relay lowers the limits, and each connection has a controller of its own.
  nvme id-ctrl "$device" | grep -vE '^(mdts|maxcmd|ioccsz|msdbd|cntlid) '
  identify 0 1
  identify 3 1
  identify 0xff 1
  for size in 4 516 4100 131076 262144 1048576; do log_page $firmware $size; done
  for size in 52 262144; do log_page $access_states $size; done
  log_page $effects 4096
  log_page $unknown 262144
  change_namespaces
  nvme_detach $nqn
}

case_admin_commands_give_the_same_results() {
  nvme_export $nqn "$(ram_disk 8M)"
  nvme_listen 1 $back $nqn
  start_relay --listen $front --to $back --protocol nvme-of --allow 192.0.2.0/24
  defer nvme_detach $nqn
  transcript $back >direct.log
  transcript $front >relayed.log
  diff direct.log relayed.log
  expect_log direct '^log 3 of [0-9]+ bytes: ok' 6
  expect_log direct '^identify [02] for .*: ok' 7
  expect_log direct '^(log 0xc7|identify 0xff) .*NVMe status' 2
  expect_no_log relay 'abnormally|rejected'
}
