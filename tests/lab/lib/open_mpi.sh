# shellcheck shell=bash
# Open MPI 5 and its UCX, with their defaults. The options of mpirun concern only the launch.
# shellcheck source=conda_forge.sh
source "$SOURCE_DIR/tests/lab/lib/conda_forge.sh"

# Open MPI prefers UCX only if sysfs says that a device's kernel driver is mlx*. The lab's devices
# have no such driver, so this makes it choose as it does on a real ConnectX.
export OMPI_MCA_pml_ucx_devices=any

# start_open_mpi HOST,HOST... [ARGUMENT]: starts checked_job as "job", with a rank on each host.
start_open_mpi() {
  start job "$conda_forge/bin/mpirun" --allow-run-as-root --prtemca plm_ssh_agent lab_rsh \
    --prtemca plm_ssh_no_tree_spawn 1 --bind-to none --wdir / --host "$1" \
    ibrelay exec -- "$conda_forge/bin/checked_job" "${@:2}"
}
