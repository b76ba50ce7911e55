find_package(fmt REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)

# ibrelay_part(NAME [FOLDERS PATTERN...] [LINKS LIBRARY...]) makes the library ibrelay_NAME of the
# sources in those folders, or else of all below this one. It links only what it may call.
function(ibrelay_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "FOLDERS;LINKS")
  if(part_FOLDERS)
    list(TRANSFORM part_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${part_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(ibrelay_${name} STATIC ${sources})
  target_include_directories(ibrelay_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ibrelay_${name} PUBLIC fmt::fmt ${part_LINKS})
endfunction()

# The same for code that runs on a worker, which is built twice. A program with the property
# IBRELAY_CHECKED links the build that evaluates IBRELAY_CHECK, and any other the one that ships.
function(ibrelay_hot_part name)
  ibrelay_part(${name}_shipped ${ARGN})
  ibrelay_optimise_at_link_time(ibrelay_${name}_shipped)
  # Packing a WQE's few fields into vector registers only lengthens the path.
  target_compile_options(ibrelay_${name}_shipped PRIVATE -fno-tree-slp-vectorize)
  ibrelay_part(${name}_checked ${ARGN})
  set_target_properties(ibrelay_${name}_checked PROPERTIES IBRELAY_CHECKED ON EXCLUDE_FROM_ALL ON)
  add_library(ibrelay_${name} INTERFACE)
  target_link_libraries(ibrelay_${name} INTERFACE
    $<IF:$<BOOL:$<TARGET_PROPERTY:IBRELAY_CHECKED>>,ibrelay_${name}_checked,ibrelay_${name}_shipped>)
endfunction()

foreach(part IN ITEMS base rdma/mlx5 protocols config cm worker control kinds tools admin supervisor
                      cli)
  add_subdirectory(${part})
endforeach()
