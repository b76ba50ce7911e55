# Tests of what scripts/release makes, which only `scripts/test --long release` runs. The lab's
# suite `release` is one of them.
function(release_test name)
  add_test(NAME release.${name} CONFIGURATIONS Long COMMAND ${ARGN})
  set_tests_properties(release.${name} PROPERTIES LABELS release TIMEOUT 14400)
endfunction()

function(package_test name script)
  release_test(${name} ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(release.${name} PROPERTIES FIXTURES_REQUIRED packages)
endfunction()

release_test(build ${PROJECT_SOURCE_DIR}/scripts/release)
set_tests_properties(release.build PROPERTIES FIXTURES_SETUP packages RUN_SERIAL ON)

foreach(cpu IN ITEMS x86_64 aarch64)
  package_test(packages.${cpu} packages ${cpu})
  package_test(programs.${cpu} programs ${cpu})
endforeach()
package_test(arm_barriers arm_barriers)
package_test(images images)
set_tests_properties(release.images PROPERTIES FIXTURES_SETUP release_images)

release_test(arm_tests ${CMAKE_CURRENT_SOURCE_DIR}/arm_tests.sh ${PROJECT_BINARY_DIR})
set_tests_properties(release.arm_tests PROPERTIES RUN_SERIAL ON)
