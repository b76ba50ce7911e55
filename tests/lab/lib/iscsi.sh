# shellcheck shell=bash
# Linux's iSCSI target (LIO) and open-iscsi, over iSER. Run each function on the guest that it
# concerns. They need `await` from the harness, and the package open-iscsi.

lio=/sys/kernel/config/target

# iscsi_target IQN ADDRESS:PORT...: makes a target with no disk, open to any initiator.
iscsi_target() {
  local group=$lio/iscsi/$1/tpgt_1 portal
  if [[ ! -d $lio/iscsi ]]; then
    modprobe -a target_core_iblock ib_isert
    [[ -d $lio ]] || mount -t configfs configfs /sys/kernel/config
  fi
  for portal in "${@:2}"; do
    mkdir -p "$group/np/$portal"
    echo 1 >"$group/np/$portal/iser"
  done
  echo 0 >"$group/attrib/authentication"
  echo 1 >"$group/attrib/generate_node_acls"
  echo 1 >"$group/attrib/cache_dynamic_acls"
  echo 0 >"$group/attrib/demo_mode_write_protect"
  echo 1 >"$group/enable"
}

# iscsi_export IQN DEVICE: makes the block device that target's first disk.
iscsi_export() {
  local store=$lio/core/iblock_0/${2##*/} unit=$lio/iscsi/$1/tpgt_1/lun/lun_0
  mkdir -p "$store" "$unit"
  echo "udev_path=$2" >"$store/control"
  echo 1 >"$store/enable"
  # Without a serial number the target lists no product data, and initiators miss that it discards.
  echo "${2##*/}" >"$store/wwn/vpd_unit_serial"
  echo 1 >"$store/attrib/emulate_tpu"
  ln -s "$store" "$unit/"
}

# iscsi_start_initiator: a busy emulated guest can miss the usual 5 s for a ping, and 15 s for a
# login.
iscsi_start_initiator() {
  modprobe -a ib_iser sd_mod
  mkdir -p /run/lock
  echo InitiatorName=iqn.2014-08.org.example:host >/etc/iscsi/initiatorname.iscsi
  printf '%s\n' 'node.conn[0].timeo.'{noop_out_timeout,login_timeout,logout_timeout}' = 90' \
    'node.conn[0].timeo.noop_out_interval = 1' 'node.session.err_timeo.abort_timeout = 90' \
    'discovery.sendtargets.timeo.'{login,auth,active}'_timeout = 90' >/etc/iscsi/iscsid.conf
  setsid --fork iscsid --foreground </dev/null >/tmp/iscsid.log 2>&1
  await grep -q @ISCSIADM_ABSTRACT_NAMESPACE /proc/net/unix
}

# iscsi_discover ADDRESS: prints a line "ADDRESS:PORT,GROUP IQN" for each portal, and records them.
iscsi_discover() {
  iscsiadm --mode discovery --type sendtargets --portal "$1" --interface iser | sort
}

# iscsi_node IQN ADDRESS:PORT OPTION...: acts on a discovered portal, as with --login.
iscsi_node() { iscsiadm --mode node --targetname "$1" --portal "$2" "${@:3}"; }

# iscsi_disk: prints the only session's block device, or fails if there is none yet.
iscsi_disk() {
  local disk=(/sys/class/iscsi_session/*/device/target*/*/block/*)
  [[ -b /dev/${disk[0]##*/} ]] && echo "/dev/${disk[0]##*/}"
}
