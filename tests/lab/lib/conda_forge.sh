# shellcheck shell=bash
# The prefix that holds conda-forge's rdma-core, UCX and Open MPI.

conda_forge=$BUILD_DIR/tests/lab/conda-forge
[[ -x $conda_forge/bin/checked_job ]] ||
  fail "$conda_forge is incomplete; run ctest -R 'conda_forge|for_open_mpi' in $BUILD_DIR"
