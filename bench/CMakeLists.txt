find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# A shared library, so that none of it can be inlined into what is measured.
add_library(ibrelay_null_device SHARED null_device/objects.cpp null_device/data_path.cpp)
target_include_directories(ibrelay_null_device PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                                                      ${IBRELAY_RDMA_CORE_INCLUDE_DIRS})
# Packing its few scalar fields into vector registers only lengthens the path.
target_compile_options(ibrelay_null_device PRIVATE -fno-tree-vectorize)
target_link_options(ibrelay_null_device INTERFACE LINKER:--no-as-needed)

# NAME_bench.cpp, or the folder NAME_bench, becomes a program that runs on the null device. That
# is linked first, so its symbols hide those of libibverbs.
file(GLOB programs CONFIGURE_DEPENDS LIST_DIRECTORIES true *_bench *_bench.cpp)
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  file(GLOB sources CONFIGURE_DEPENDS ${name}.cpp ${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ibrelay_null_device ibrelay::ibrelay fmt::fmt)
endforeach()
target_link_libraries(engine_bench PRIVATE ibrelay_datapath)
ibrelay_optimise_at_link_time(engine_bench)
target_link_libraries(host_bench PRIVATE ibrelay_host)

add_executable(textbook_relay textbook_relay.cpp)
target_link_libraries(textbook_relay PRIVATE ibrelay::ibrelay fmt::fmt)

# engine_bench prints nothing unless the relay's counts and the device's agree.
function(ibrelay_count_test name doorbells completions)
  add_test(NAME bench.${name} COMMAND engine_bench --counts ${ARGN})
  set(counts "messages=[1-9][0-9]* doorbells_each=${doorbells} completions_each=${completions}")
  set_tests_properties(bench.${name} PROPERTIES LABELS bench TIMEOUT 120
                                                PASS_REGULAR_EXPRESSION "/s\n${counts}\n")
endfunction()
ibrelay_count_test(batches 0.031 1.031 --messages 6400 --batch 32)
ibrelay_count_test(singles 1.000 2.000 --messages 6400 --batch 1)
ibrelay_count_test(many_queues 1.000 2.000 --messages 20000 --connections 100 --interleave
                   --idle 300 --max-cqe 1023)
ibrelay_count_test(two_workers 0.031 1.031 --seconds 1 --workers 2)
ibrelay_count_test(tunnel_writes 0.062 1.062 --messages 6400 --tunnel 1)
ibrelay_count_test(nvme_reads 0.0[0-9]+ 2.0[0-9]+ --messages 6400 --nvme read)
ibrelay_count_test(nvme_writes 0.[0-9]+ 3.[0-9]+ --messages 6400 --nvme write --size 131072)
add_test(NAME bench.host_library COMMAND host_bench far 6400)
set_tests_properties(bench.host_library PROPERTIES LABELS bench)
