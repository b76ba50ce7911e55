find_package(Catch2 REQUIRED)
include_directories(.)

# `scripts/test --quick` builds this target and runs the tests labelled quick.
add_custom_target(quick_tests)
function(ibrelay_quick_test test program)
  add_dependencies(quick_tests ${program})
  set_property(TEST ${test} APPEND PROPERTY LABELS quick)
endfunction()

# One seeded program, for the model and the lab alike.
add_library(random_verbs_rounds STATIC support/random_plan.cpp support/random_round.cpp)
target_include_directories(random_verbs_rounds PUBLIC .)
target_link_libraries(random_verbs_rounds PUBLIC ibrelay::ibrelay)

foreach(suite IN ITEMS unit cli monitoring model fuzz library lab release)
  add_subdirectory(${suite})
endforeach()
