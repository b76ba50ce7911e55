find_package(Catch2 2 REQUIRED)

foreach(suite IN ITEMS unit cli model fuzz library lab)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/CMakeLists.txt)
    add_subdirectory(${suite})
  endif()
endforeach()
