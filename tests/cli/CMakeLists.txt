# Tests of the program, its package and the developers' scripts. None needs an RDMA device.
foreach(name IN ITEMS commands schema key_tables old_files exec exports install package layers
                      compile_commands)
  add_test(NAME cli.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(cli.${name} PROPERTIES LABELS cli)
endforeach()
add_test(NAME cli.clone CONFIGURATIONS Long
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/clone.sh ${PROJECT_BINARY_DIR})

# The lab's install suite runs what these two leave in the build folder.
set_tests_properties(cli.package cli.clone PROPERTIES LABELS cli FIXTURES_SETUP installable
                                                      TIMEOUT 3600)

# The lab's upgrade suite runs the program that this test leaves in the build folder.
add_test(NAME cli.release CONFIGURATIONS Long
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/release.sh ${PROJECT_BINARY_DIR})
set_tests_properties(cli.release PROPERTIES LABELS cli FIXTURES_SETUP released TIMEOUT 3600)
