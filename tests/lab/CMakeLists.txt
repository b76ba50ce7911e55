find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
set(LAB_BIN ${CMAKE_CURRENT_BINARY_DIR}/bin)

# programs/NAME.cpp, or the folder programs/NAME, becomes a program on the guests' PATH.
file(GLOB programs CONFIGURE_DEPENDS LIST_DIRECTORIES true programs/*)
list(FILTER programs EXCLUDE REGEX "\\.hpp$")
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  file(GLOB sources CONFIGURE_DEPENDS programs/${name}.cpp programs/${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ibrelay::ibrelay fmt::fmt Threads::Threads)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LAB_BIN})
endforeach()

# preload/NAME.cpp becomes NAME.so beside them, for LD_PRELOAD.
file(GLOB shims CONFIGURE_DEPENDS preload/*.cpp)
foreach(shim IN LISTS shims)
  get_filename_component(name ${shim} NAME_WE)
  add_library(${name} MODULE ${shim})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${LAB_BIN})
endforeach()

# For programs that need more than the above, and for fixtures. A fixture that this machine cannot
# set up goes into the list unavailable_fixtures, which disables the suites that need it.
file(GLOB extras CONFIGURE_DEPENDS *.cmake)
foreach(extra IN LISTS extras)
  include(${extra})
endforeach()

# Sets `words` to what follows "# KEY:" in a suite's header, or to the arguments after KEY.
function(read_suite_header words suite key)
  file(STRINGS ${suite} lines REGEX "^# ${key}:")
  set(${words} ${ARGN} PARENT_SCOPE)
  if(lines)
    string(REPLACE "# ${key}:" "" lines "${lines}")
    separate_arguments(lines UNIX_COMMAND "${lines}")
    set(${words} ${lines} PARENT_SCOPE)
  endif()
endfunction()

# add_lab_test(NAME SUITE [LONG] [OPTIONS ...])
function(add_lab_test name suite)
  cmake_parse_arguments(PARSE_ARGV 2 test LONG "" OPTIONS)
  if(test_LONG)
    set(only_long CONFIGURATIONS Long)
  endif()
  add_test(NAME ${name} ${only_long} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run
                                             --build ${PROJECT_BINARY_DIR} ${test_OPTIONS} ${suite})
  read_suite_header(fixtures ${suite} fixtures)
  read_suite_header(label ${suite} label lab)
  # ctest starts the costliest tests first, so that no long suite is left to run alone at the end.
  file(SIZE ${suite} size)
  # tests/lab/run has its own limits, and explains itself when it reaches one.
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 7500 COST ${size}
                                          FIXTURES_REQUIRED "${fixtures}")
  foreach(fixture IN LISTS fixtures)
    if(fixture IN_LIST unavailable_fixtures)
      set_tests_properties(${name} PROPERTIES DISABLED ON)
    endif()
  endforeach()
endfunction()

set(options_for_rxe --card rxe)
set(options_for_connectx --card connectx)
set(options_for_mixed --card connectx --card b=rxe)
set(options_for_direct --card connectx --direct)

file(GLOB suites CONFIGURE_DEPENDS suites/*.sh)
foreach(suite IN LISTS suites)
  get_filename_component(name ${suite} NAME_WE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite})
  # A suite of long cases alone exists only for `ctest -C Long`.
  file(STRINGS ${suite} short_cases REGEX "^case_")
  if(short_cases)
    set(length "")
    add_lab_test(lab.${name} ${suite})
  else()
    set(length --long)
    add_lab_test(lab.${name} ${suite} LONG OPTIONS ${length})
  endif()

  read_suite_header(variants ${suite} also connectx direct)
  foreach(variant IN LISTS variants)
    add_lab_test(lab.${name}.${variant} ${suite} LONG
                 OPTIONS ${length} ${options_for_${variant}} --log-as ${name}.${variant})
  endforeach()
endforeach()
