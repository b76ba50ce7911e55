find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# One library for each folder, made of its sources. It links only what it may call.
function(ibrelay_part name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(ibrelay_${name} STATIC ${sources})
  target_include_directories(ibrelay_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ibrelay_${name} PUBLIC fmt::fmt ${ARGN})
endfunction()

foreach(part IN ITEMS os log protocols wire mlx5 config datapath cm host preload control kinds load doctor
                       admin supervisor cli)
  add_subdirectory(${part})
endforeach()
