# shellcheck shell=bash
# The command that runs checked_job on Debian's MPICH, with two ranks on each fabric.

# shellcheck disable=SC2034 # the caller runs it
mpich_job=(mpiexec.hydra -launcher rsh -launcher-exec lab_rsh -iface eth_m -wdir /
  -hosts "client:2,server:2" -n 4 ibrelay exec -- checked_job)
