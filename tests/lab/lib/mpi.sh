# shellcheck shell=bash
# An MPI job with two ranks on each fabric, launched from the relay's guest.

# UCX may use nothing but verbs. It would drop Soft-RoCE's datagrams if it checked their GIDs.
export UCX_TLS=rc_verbs,ud_verbs,self UCX_UD_VERBS_ETH_DGID_CHECK=n

# mpi_job PROGRAM: sets `job` to the command.
mpi_job() {
  # shellcheck disable=SC2034,SC2154 # the caller runs it, and has sourced tunnel.sh
  job=(mpiexec.hydra -launcher rsh -launcher-exec lab_rsh -iface port_a -hosts "client:2,server:2"
    -n 2 -wdir / ibrelay exec --relay 192.0.2.1 --key-file "$tunnel_key" -- "$1" :
    -n 2 -wdir / ibrelay exec --relay 198.51.100.1 --key-file "$tunnel_key" -- "$1")
}
