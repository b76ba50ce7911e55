find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ibrelay ${sources})
target_compile_definitions(ibrelay PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")
target_link_libraries(ibrelay PRIVATE CLI11::CLI11 ibrelay_config ibrelay_load ibrelay_os
                                      $<TARGET_NAME_IF_EXISTS:ibrelay_doctor>
                                      $<TARGET_NAME_IF_EXISTS:ibrelay_control>
                                      $<TARGET_NAME_IF_EXISTS:ibrelay_admin>)
set_target_properties(ibrelay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
ibrelay_optimise_at_link_time(ibrelay)
