foreach(method IN ITEMS find_package pkg-config FetchContent)
  add_test(NAME library.${method}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_consumer ${method} ${PROJECT_BINARY_DIR})
  set_tests_properties(library.${method} PROPERTIES LABELS library TIMEOUT 600
                       ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};SANITIZE=${IBRELAY_SANITIZE}")
endforeach()
