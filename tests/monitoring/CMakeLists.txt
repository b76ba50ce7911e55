# Tests of the HTTP server with Prometheus's promtool and a browser, on loopback.
add_executable(status_server status_server.cpp)
target_link_libraries(status_server PRIVATE ibrelay_admin)
target_compile_options(status_server PRIVATE -O0)

foreach(name IN ITEMS prometheus page)
  add_test(NAME monitoring.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(monitoring.${name} PROPERTIES LABELS cli)
endforeach()
