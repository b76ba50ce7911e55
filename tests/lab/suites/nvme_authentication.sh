# shellcheck shell=bash
# lab: --three --kernel 6.12
# DH-HMAC-CHAP between Linux's host and target. Debian builds its Linux 6.1 without it.

# shellcheck source=../lib/checked.sh
source "$SOURCE_DIR/tests/lab/lib/checked.sh"
# shellcheck source=../lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"
# shellcheck source=../lib/nvme_checks.sh
source "$SOURCE_DIR/tests/lab/lib/nvme_checks.sh"

front=192.0.2.1 back=198.51.100.2
nqn=nqn.2014-08.org.example:guarded host=nqn.2014-08.org.example:host

suite_setup() { on client modprobe nvme-rdma; }

# export_guarded HOST_SECRET TARGET_SECRET
export_guarded() {
  nvme_export $nqn "$(ram_disk 8M)"
  mkdir "$nvmet/hosts/$host"
  echo "$1" >"$nvmet/hosts/$host/dhchap_key"
  echo "$2" >"$nvmet/hosts/$host/dhchap_ctrl_key"
  echo 0 >"$nvmet/subsystems/$nqn/attr_allow_any_host"
  ln -s "$nvmet/hosts/$host" "$nvmet/subsystems/$nqn/allowed_hosts/"
  nvme_listen 1 $back:4420 $nqn
}

case_host_and_target_prove_their_secrets() {
  local secrets disk identity=(--hostnqn "$host" --hostid 00000000-0000-4000-8000-000000000001)
  mapfile -t secrets < <(for _ in 1 2; do nvme gen-dhchap-key --nqn $host; done)
  on server export_guarded "${secrets[@]}"
  start_relay --listen $front --to $back --protocol nvme-of --allow 192.0.2.0/24
  # Not a wrong secret: the target may then disconnect before its reply is out, and the host waits
  # for minutes.
  expect_failure on client nvme connect --transport rdma --traddr $front --trsvcid 4420 \
    --nqn $nqn "${identity[@]}"
  defer on client nvme_detach $nqn
  on client nvme_attach $front:4420 $nqn "${identity[@]}" --dhchap-secret "${secrets[0]}" \
    --dhchap-ctrl-secret "${secrets[1]}"
  disk=$(on client nvme_namespace $nqn)
  on client write_pattern "$disk"
  on client expect_pattern "$disk"
}
