find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# The card's side of a ConnectX's rings, and a kernel under the real libmlx5. The tests use both.
find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_MLX5 REQUIRED IMPORTED_TARGET GLOBAL libmlx5)
add_library(pretend_card STATIC pretend_card/rings.cpp pretend_card/over_verbs.cpp)
target_include_directories(pretend_card PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(pretend_card SYSTEM PUBLIC ${IBRELAY_MLX5_INCLUDE_DIRS})
set_target_properties(pretend_card PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_library(pretend_kernel OBJECT pretend_card/kernel.cpp pretend_card/commands.cpp)
target_link_libraries(pretend_kernel PUBLIC pretend_card PkgConfig::IBRELAY_MLX5)
# It defines functions that a fortified C library would define too, and libraries must find them.
target_compile_options(pretend_kernel PRIVATE -U_FORTIFY_SOURCE)
target_link_options(pretend_kernel INTERFACE LINKER:--export-dynamic-symbol=socket
                                             LINKER:--export-dynamic-symbol=stat)

# NAME_bench.cpp becomes a program that runs on the pretend card.
file(GLOB programs CONFIGURE_DEPENDS *_bench.cpp)
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE pretend_kernel ibrelay::ibrelay fmt::fmt)
endforeach()
target_link_libraries(host_bench PRIVATE ibrelay_host)

file(GLOB sources CONFIGURE_DEPENDS engine_bench/*.cpp)
add_executable(engine_bench ${sources})
target_link_libraries(engine_bench PRIVATE pretend_kernel ibrelay_tasks)
ibrelay_optimise_at_link_time(engine_bench)

add_subdirectory(control_bench)

add_executable(textbook_relay textbook_relay.cpp)
target_link_libraries(textbook_relay PRIVATE ibrelay::ibrelay fmt::fmt Threads::Threads)

# engine_bench prints nothing unless the relay's counts and the device's agree.
function(ibrelay_count_test name doorbells completions)
  add_test(NAME bench.${name} COMMAND engine_bench --counts ${ARGN})
  set(counts "messages=[1-9][0-9]* doorbells_each=${doorbells} completions_each=${completions}")
  set_tests_properties(bench.${name} PROPERTIES LABELS bench TIMEOUT 120
                                                PASS_REGULAR_EXPRESSION "/s\n${counts}\n")
endfunction()
ibrelay_count_test(singles 1.000 2.000 --messages 6400 --batch 1)
ibrelay_count_test(many_queues 1.000 2.000 --messages 20000 --connections 100 --batch 1
                   --idle 300 --max-cqe 1023)
ibrelay_count_test(nvme_reads 0.0[0-9]+ 2.0[0-9]+ --messages 6400 --nvme read)
ibrelay_count_test(nvme_writes 0.[0-9]+ 3.[0-9]+ --messages 6400 --nvme write --size 131072)
foreach(protocol IN ITEMS nfs iser)
  ibrelay_count_test(${protocol}_reads 0.[0-9]+ 2.[0-9]+ --messages 6400 --${protocol} read)
  ibrelay_count_test(${protocol}_writes 0.[0-9]+ 3.[0-9]+ --messages 6400 --${protocol} write)
endforeach()
ibrelay_count_test(datagrams 0.031 1.031 --messages 6400 --datagrams)
ibrelay_count_test(borrowed_windows 0.03[0-9] 1.03[0-9] --messages 64000 --borrow)
ibrelay_count_test(borrowed_staging 0.0[0-9]+ 2.0[0-9]+ --messages 6400 --nvme read
                   --size 16384 --borrow)

function(ibrelay_charges_test name expected)
  add_test(NAME bench.charges.${name} COMMAND engine_bench --batch 1 --charges 2000 ${ARGN})
  set_tests_properties(bench.charges.${name} PROPERTIES LABELS bench
                                                        PASS_REGULAR_EXPRESSION "^${expected}\n")
endfunction()
ibrelay_charges_test(message "doorbells=1.00 work_requests=2.00 completions=2.00 trips=2.00")
ibrelay_charges_test(nvme_read "doorbells=2.00 work_requests=5.00 completions=4.00 trips=4.00"
                     --nvme read)

add_test(NAME bench.host_library COMMAND host_bench far 6400)
add_test(NAME bench.library COMMAND library_bench library 6400)
set_tests_properties(bench.host_library bench.library PROPERTIES LABELS bench)

foreach(path IN ITEMS verbs mlx5)
  set(on --data-path ${path})
  ibrelay_count_test(${path}.batches 0.031 1.031 ${on} --messages 6400 --batch 32)
  ibrelay_count_test(${path}.whole_windows 0.031 1.031 ${on} --messages 6400 --batch 64)
  ibrelay_count_test(${path}.many_inline 1.000 2.000 ${on} --messages 20000 --connections 100
                     --interleave --inline 200 --size 150)
  ibrelay_count_test(${path}.two_workers 0.031 1.031 ${on} --seconds 0.2 --workers 2)
  ibrelay_count_test(${path}.tunnel_writes 0.0[0-9]+ 1.0[0-9]+ ${on} --messages 6400 --tunnel 1)
  ibrelay_count_test(${path}.tunnel_reads [0-9.]+ [0-9.]+ ${on} --messages 640 --tunnel 1 --reads
                     --size 1000000)
  ibrelay_count_test(${path}.nvme_writes 0.[0-9]+ 3.[0-9]+ ${on} --messages 6400 --nvme write)
  add_test(NAME bench.${path}.bare_loop COMMAND engine_bench ${on} --loop bare --messages 6400)
  add_test(NAME bench.${path}.bare_loop_of_many COMMAND engine_bench ${on} --loop bare
           --connections 100 --interleave --messages 6400)
  set_tests_properties(bench.${path}.bare_loop_of_many PROPERTIES LABELS bench)
endforeach()
add_test(NAME bench.textbook_loop COMMAND engine_bench --loop textbook --messages 6400)
set_tests_properties(bench.verbs.bare_loop bench.mlx5.bare_loop bench.textbook_loop
                     PROPERTIES LABELS bench)
