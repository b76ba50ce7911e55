file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(control_bench ${sources})
target_link_libraries(control_bench PRIVATE model_fabric model_tunnel_world ibrelay_supervisor)

find_program(IBRELAY_VALGRIND valgrind)
if(IBRELAY_VALGRIND AND NOT IBRELAY_SANITIZE)
  add_test(NAME bench.control.growth
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/growth.sh $<TARGET_FILE:control_bench>)
  set_tests_properties(bench.control.growth PROPERTIES LABELS bench TIMEOUT 600)
endif()
add_test(NAME bench.control.nfs COMMAND control_bench nfs 10 100)
add_test(NAME bench.control.tunnel COMMAND control_bench tunnel 3 30)
set_tests_properties(bench.control.nfs bench.control.tunnel PROPERTIES LABELS bench)
