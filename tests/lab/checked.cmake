# `ibrelay` linked again, with the hot path's assertions. lib/checked.sh puts it on a suite's PATH.
add_executable(ibrelay_checked_program $<TARGET_OBJECTS:ibrelay>)
target_link_libraries(ibrelay_checked_program PRIVATE ibrelay_cli)
set_target_properties(ibrelay_checked_program PROPERTIES OUTPUT_NAME ibrelay LINKER_LANGUAGE CXX
                      IBRELAY_CHECKED ON
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/checked)
