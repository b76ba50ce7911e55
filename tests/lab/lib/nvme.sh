# shellcheck shell=bash
# The kernel's NVMe target and host, over RDMA. Run each function on the guest that it concerns.
# They need `await` from the harness.

nvmet=/sys/kernel/config/nvmet

# ram_disk SIZE: prints a new block device that is kept in memory and supports discard.
ram_disk() {
  local file=/dev/shm/disk-$EPOCHREALTIME
  modprobe loop
  truncate -s "$1" "$file"
  losetup --find --show "$file"
}

# nvme_export NQN DEVICE: makes a subsystem that offers the device to any host.
nvme_export() {
  local subsystem=$nvmet/subsystems/$1
  modprobe nvmet-rdma
  [[ -d $nvmet ]] || mount -t configfs configfs /sys/kernel/config
  mkdir -p "$subsystem/namespaces/1"
  echo 1 >"$subsystem/attr_allow_any_host"
  printf %s "$2" >"$subsystem/namespaces/1/device_path"
  echo 1 >"$subsystem/namespaces/1/enable"
}

# nvme_describe_address FOLDER ADDRESS:PORT
nvme_describe_address() {
  mkdir "$1"
  echo rdma >"$1/addr_trtype"
  echo ipv4 >"$1/addr_adrfam"
  echo "${2%:*}" >"$1/addr_traddr"
  echo "${2##*:}" >"$1/addr_trsvcid"
}

# nvme_listen NUMBER ADDRESS:PORT NQN: offers a subsystem on a new target port with that number.
nvme_listen() {
  nvme_describe_address "$nvmet/ports/$1" "$2"
  ln -s "$nvmet/subsystems/$3" "$nvmet/ports/$1/subsystems/"
}

# nvme_refer NUMBER ADDRESS:PORT: adds a referral to the discovery log of that target port.
nvme_refer() {
  nvme_describe_address "$nvmet/ports/$1/referrals/$2" "$2"
  echo 1 >"$nvmet/ports/$1/referrals/$2/enable"
}

# nvme_unexport NQN: removes the subsystem and the target ports that offer it.
nvme_unexport() {
  local link referral
  for link in "$nvmet"/ports/*/subsystems/"$1"; do
    [[ -L $link ]] || continue
    rm "$link"
    for referral in "${link%/subsystems/*}"/referrals/*/; do
      [[ ! -d $referral ]] || rmdir "$referral"
    done
    rmdir "${link%/subsystems/*}"
  done
  rm -f "$nvmet/subsystems/$1"/allowed_hosts/*
  rmdir "$nvmet/subsystems/$1"{/namespaces/1,}
}

# nvme_attach ADDRESS:PORT NQN [OPTION]...: connects, and waits for the namespace. The options are
# those of `nvme connect`. A busy emulated guest can miss the usual keep-alive timeout of 5 s.
nvme_attach() {
  modprobe nvme-rdma
  nvme connect --transport rdma --traddr "${1%:*}" --trsvcid "${1##*:}" --nqn "$2" \
    --keep-alive-tmo 60 --reconnect-delay 1 "${@:3}"
  await nvme_namespace "$2" >/dev/null
}

# nvme_detach NQN: disconnects every path.
nvme_detach() { nvme disconnect --nqn "$1" >/dev/null; }

# nvme_namespace NQN: prints the block device, or fails if there is none yet.
nvme_namespace() {
  local disk
  for disk in /sys/class/nvme-subsystem/*/nvme*n1; do
    [[ -b /dev/${disk##*/} && $(<"${disk%/*}/subsysnqn") == "$1" ]] || continue
    echo "/dev/${disk##*/}"
    return
  done
  return 1
}

# nvme_controller ADDRESS:PORT NQN: prints the sysfs folder of that path's controller.
nvme_controller() {
  local controller
  for controller in /sys/class/nvme/nvme*; do
    [[ $(<"$controller/subsysnqn") == "$2" ]] || continue
    [[ $(<"$controller/address"), == "traddr=${1%:*},trsvcid=${1##*:},"* ]] || continue
    echo "$controller"
    return
  done
  return 1
}
