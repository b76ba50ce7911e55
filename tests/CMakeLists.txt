find_package(Catch2 REQUIRED)
include_directories(.)

foreach(suite IN ITEMS unit cli monitoring model fuzz library lab)
  add_subdirectory(${suite})
endforeach()
