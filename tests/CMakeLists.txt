find_package(Catch2 REQUIRED)
include_directories(.)

# `scripts/test --quick` builds this target and runs the tests labelled quick.
add_custom_target(quick_tests)
function(ibrelay_quick_test test program)
  add_dependencies(quick_tests ${program})
  set_property(TEST ${test} APPEND PROPERTY LABELS quick)
endfunction()

foreach(suite IN ITEMS unit cli monitoring model fuzz library lab)
  add_subdirectory(${suite})
endforeach()
