# One program for each folder here, which tests the part of the same name.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders CMakeLists.txt)
foreach(part IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.cpp)
  add_executable(${part}_tests ${sources})
  target_link_libraries(${part}_tests PRIVATE ibrelay_${part} Catch2::Catch2WithMain)
  set_target_properties(${part}_tests PROPERTIES IBRELAY_CHECKED ON)
  target_compile_definitions(${part}_tests PRIVATE IBRELAY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Assertions are slow to optimise and gain nothing from it.
  target_compile_options(${part}_tests PRIVATE -O0)
  add_test(NAME unit.${part} COMMAND ${part}_tests)
  set_tests_properties(unit.${part} PROPERTIES LABELS unit)
  ibrelay_quick_test(unit.${part} ${part}_tests)
endforeach()

# os/pages_test.cpp imitates a machine with 64 KiB pages.
target_link_options(os_tests PRIVATE LINKER:--wrap=getpagesize,--wrap=mmap,--wrap=munmap)

target_link_libraries(mlx5_tests PRIVATE pretend_kernel)
# The direct path must also compile where libmlx5's header is missing.
add_library(without_mlx5 OBJECT ${PROJECT_SOURCE_DIR}/src/rdma/mlx5/provider.cpp)
target_compile_definitions(without_mlx5 PRIVATE IBRELAY_WITHOUT_MLX5)
target_link_libraries(without_mlx5 PRIVATE ibrelay_mlx5)
