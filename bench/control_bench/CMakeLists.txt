file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(control_bench ${sources})
target_link_libraries(control_bench PRIVATE model_fabric model_tunnel_world ibrelay_supervisor)

find_program(IBRELAY_VALGRIND valgrind)
if(IBRELAY_VALGRIND AND NOT IBRELAY_SANITIZE)
  set(growth ${CMAKE_CURRENT_SOURCE_DIR}/growth.sh $<TARGET_FILE:control_bench>)
  add_test(NAME bench.control.growth COMMAND ${growth} messages 32 64 256 512)
  add_test(NAME bench.control.tunnel_growth COMMAND ${growth} tunnel 4 64 8 512)
  set_tests_properties(bench.control.growth bench.control.tunnel_growth
                       PROPERTIES LABELS bench TIMEOUT 600)
endif()
add_test(NAME bench.control.nfs COMMAND control_bench nfs 10 100)
set_tests_properties(bench.control.nfs PROPERTIES LABELS bench)
