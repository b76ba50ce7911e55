# conda-forge's rdma-core, UCX and Open MPI are years ahead of Debian's. The fixture conda_forge
# fetches them into one prefix, and compiles checked_job for that MPI.
find_program(IBRELAY_MICROMAMBA micromamba)
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/conda-forge)
if(IBRELAY_MICROMAMBA)
  add_test(NAME cli.conda_forge
           COMMAND ${IBRELAY_MICROMAMBA} create --quiet --yes --prefix ${prefix} --override-channels
                   --channel conda-forge rdma-core=65 ucx=1.22 openmpi=5.0)
  add_test(NAME cli.checked_job_for_open_mpi
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -O1 -isystem ${prefix}/include
                   ${CMAKE_CURRENT_SOURCE_DIR}/mpi/checked_job.cpp -o ${prefix}/bin/checked_job
                   -L${prefix}/lib -Wl,-rpath,${prefix}/lib -lmpi)
  add_test(NAME cli.recent_exports
           COMMAND ${PROJECT_SOURCE_DIR}/tests/cli/exports.sh ${PROJECT_BINARY_DIR} ${prefix}/lib)
  set_tests_properties(cli.conda_forge cli.checked_job_for_open_mpi
                       PROPERTIES LABELS cli FIXTURES_SETUP conda_forge)
  set_tests_properties(cli.checked_job_for_open_mpi PROPERTIES DEPENDS cli.conda_forge)
  set_tests_properties(cli.recent_exports PROPERTIES LABELS cli FIXTURES_REQUIRED conda_forge)
else()
  list(APPEND unavailable_fixtures conda_forge)
endif()
