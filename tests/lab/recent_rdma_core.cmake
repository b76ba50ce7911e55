# conda-forge's rdma-core is years ahead of Debian's. Where micromamba is installed, the tunnel's
# library is tested against that too.
find_program(IBRELAY_MICROMAMBA micromamba)
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/recent-rdma-core)
set(is_disabled ON)
if(IBRELAY_MICROMAMBA)
  set(is_disabled OFF)
  add_test(NAME cli.recent_rdma_core COMMAND ${IBRELAY_MICROMAMBA} create --quiet --yes
           --prefix ${prefix} --override-channels --channel conda-forge rdma-core=65)
  add_test(NAME cli.recent_exports
           COMMAND ${PROJECT_SOURCE_DIR}/tests/cli/exports.sh ${PROJECT_BINARY_DIR} ${prefix}/lib)
  set_tests_properties(cli.recent_rdma_core PROPERTIES LABELS cli FIXTURES_SETUP recent_rdma_core)
  set_tests_properties(cli.recent_exports PROPERTIES LABELS cli FIXTURES_REQUIRED recent_rdma_core)
endif()

# The suites become tests after this file is read.
cmake_language(EVAL CODE "cmake_language(DEFER CALL set_tests_properties lab.tunnel_recent_rdma_core
               lab.tunnel_recent_rdma_core.connectx
               PROPERTIES FIXTURES_REQUIRED recent_rdma_core DISABLED ${is_disabled})")

target_link_libraries(newer_verbs PRIVATE ${CMAKE_DL_LIBS})
