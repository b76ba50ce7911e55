include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)

pkg_check_modules(IBRELAY_RDMA_CORE QUIET IMPORTED_TARGET libibverbs librdmacm)
if(NOT IBRELAY_RDMA_CORE_FOUND)
  set(ibrelay_FOUND FALSE)
  set(ibrelay_NOT_FOUND_MESSAGE "ibrelay needs libibverbs-dev and librdmacm-dev")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/ibrelayTargets.cmake)
