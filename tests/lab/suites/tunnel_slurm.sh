# shellcheck shell=bash
# lab: --three --management --package slurmctld --package slurmd --package slurm-client
# lab: --package munge --package libpmix2
# also: mixed
# fixtures: conda_forge
# Debian's Slurm, with a node on each fabric, and config/slurm-prolog.sh. The controller runs on the
# relay's guest. Jobs run as nobody, who cannot read the route's key.
# shellcheck source=../lib/site.sh
source "$SOURCE_DIR/tests/lab/lib/site.sh"
# shellcheck source=../lib/admin.sh
source "$SOURCE_DIR/tests/lab/lib/admin.sh"
# shellcheck source=../lib/open_mpi.sh
source "$SOURCE_DIR/tests/lab/lib/open_mpi.sh"

solver=$conda_forge/bin/checked_job
job_keys=/run/ibrelay-jobs

# What the packages' installation scripts and an administrator would do.
install_slurm() {
  local daemon
  for daemon in slurmctld slurmd slurmstepd; do
    [[ -e /usr/sbin/$daemon ]] || ln -s $daemon-wlm /usr/sbin/$daemon
  done
  ln -sf libpmix.so.2 /usr/lib/x86_64-linux-gnu/pmix2/lib/libpmix.so
  ln -sf "$(command -v ibrelay)" /usr/local/bin/ibrelay
  install -D "$SOURCE_DIR/config/slurm-prolog.sh" /etc/slurm/ibrelay-prolog.sh
  install -D -m 600 "$OUT/munge.key" /etc/munge/munge.key
  mkdir -p /run/munge /var/{lib,log}/munge /var/spool/slurm{ctl,}d
  cat >/etc/slurm/slurm.conf <<'END'
ClusterName=lab
SlurmctldHost=relay
ProctrackType=proctrack/linuxproc
StateSaveLocation=/var/spool/slurmctld
MessageTimeout=60
SchedulerParameters=bf_interval=2
MpiDefault=pmix
NodeName=client,server
PartitionName=both Nodes=client,server Default=YES OverSubscribe=FORCE
Prolog=/etc/slurm/ibrelay-prolog.sh
TaskProlog=/etc/slurm/ibrelay-prolog.sh
Epilog=/etc/slurm/ibrelay-prolog.sh
END
  # The plugin for version 2 needs systemd, even though nothing here uses cgroups.
  echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
  # It lets the user nobody reach the build.
  as_user true
  munged --force </dev/null >/var/log/munged.out 2>&1
}

suite_setup() {
  local guest
  set_up_site
  head -c 128 /dev/urandom >"$OUT/munge.key"
  for guest in $LAB_GUESTS; do on "$guest" install_slurm; done
}

start_slurm() {
  local host
  start_site_relay
  start slurmctld slurmctld -D -c -i
  await listens_on_tcp 6817
  for host in $hosts; do start "slurmd_$host" on "$host" slurmd -D -c; done
  for host in $hosts; do await_log "slurmd_$host" 'slurmd started'; done
  await prints '2 idle' sinfo --noheader --format '%D %t'
}

# start_srun NAME ARGUMENT...
start_srun() { start "$1" as_user srun --chdir / "${@:2}"; }

expect_no_keys_left() {
  local host
  for host in $hosts; do await prints '' on "$host" ls -A $job_keys; done
}

long_case_srun_crosses_the_fabrics() {
  start_slurm
  start_srun job --nodes 2 ibrelay exec -- "$solver"
  expect_right_results job 2
  expect_no_log job '^ibrelay:'
  expect_no_keys_left
  expect_carried $bytes_between_two_ranks
}

long_case_each_job_has_its_own_key() {
  local name ids id expected=''
  start_slurm
  for name in first second; do
    start_srun $name --nodes 2 ibrelay exec -- "$solver" "$OUT/go"
    await_log $name '^rank [01] waits' 2
  done
  ids=$(squeue --noheader --sort i --format %i)
  for id in $ids; do
    expected+="\"$id-uid65534 client\", \"$id-uid65534 server\", "
    expect_output 0 '^nobody 600$' on client stat -c '%U %a' "$job_keys/$id.key"
  done
  expect_status_is "[.processes[] | \"\(.job) \(.host)\"] | sort == [${expected%, }]"
  expect_failure on client as_user cat "$tunnel_key"
  : >"$OUT/go"
  for name in first second; do expect_right_results $name 2; done
  expect_no_keys_left
  expect_carried $((2 * bytes_between_two_ranks))
}

# Each component has a job id of its own, and they must still share a key.
long_case_a_heterogeneous_job_has_one_key() {
  local command=(ibrelay exec -- "$solver")
  start_slurm
  start_srun job --nodelist client "${command[@]}" : --chdir / --nodelist server "${command[@]}"
  expect_right_results job 2
  expect_no_keys_left
  expect_carried $bytes_between_two_ranks
}
