file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(control_bench ${sources})
target_link_libraries(control_bench PRIVATE model_fabric model_world ibrelay_supervisor)
