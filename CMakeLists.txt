cmake_minimum_required(VERSION 3.21)
project(ibrelay VERSION 0.2.0 DESCRIPTION "A zero-copy relay between RDMA fabrics" LANGUAGES CXX)

option(IBRELAY_BUILD_RELAY "Build the ibrelay program, not only the library" ${PROJECT_IS_TOP_LEVEL})
option(IBRELAY_BUILD_TESTS "Build the tests, examples and benchmarks" ${IBRELAY_BUILD_RELAY})

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/BuildFlags.cmake)
endif()
include(GNUInstallDirs)

add_subdirectory(src/rdma)

if(IBRELAY_BUILD_RELAY)
  add_subdirectory(src)
  add_subdirectory(packaging)
endif()

if(IBRELAY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/SourcesForEditors.cmake)
  ibrelay_list_sources_for_editors(${PROJECT_SOURCE_DIR})
endif()
