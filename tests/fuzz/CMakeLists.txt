# Each NAME.cpp here is a libFuzzer program, fuzz_NAME. Its seeds are in corpus/NAME/, and it uses
# NAME.dict if there is one. Only Clang can build them:
#
#   cmake -B build/fuzz -DCMAKE_CXX_COMPILER=clang++ -DIBRELAY_FUZZ=ON \
#         -DIBRELAY_SANITIZE=address,undefined
#   cmake --build build/fuzz --target fuzzers && ctest --test-dir build/fuzz -L fuzz
option(IBRELAY_FUZZ "Build the fuzzers; needs Clang" OFF)
set(IBRELAY_FUZZ_RUNS 10000 CACHE STRING "Inputs that each fuzzer tries as a test")

set(fuzzed_parts ibrelay_config ibrelay_protocols_checked ibrelay_worker_checked
                 ibrelay_tasks_checked ibrelay_wire ibrelay_kinds)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)

if(NOT IBRELAY_FUZZ)
  # Never built, but it tells the linter and editors how to read the sources.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzz_sources PRIVATE ${fuzzed_parts} model_tunnel_world)
  set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF IBRELAY_CHECKED ON)
  return()
endif()

# A test run repeats exactly. Addresses change from run to run, so the fuzzer must not be guided by
# the depth of the stack, nor (-use_cmp=0) by the values that the program compares.
set(coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
foreach(part IN LISTS fuzzed_parts)
  target_compile_options(${part} PRIVATE ${coverage})
endforeach()

add_custom_target(fuzzers)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_compile_options(fuzz_${name} PRIVATE ${coverage})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE ${fuzzed_parts})
  set_target_properties(fuzz_${name} PROPERTIES IBRELAY_CHECKED ON)
  add_dependencies(fuzzers fuzz_${name})

  # libFuzzer writes to the first folder that it is given, so the seeds are passed as files.
  file(GLOB seeds CONFIGURE_DEPENDS corpus/${name}/*)
  if(name STREQUAL "config")
    file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/config/*.yaml)
    list(APPEND seeds ${examples})
  endif()
  set(runs ${IBRELAY_FUZZ_RUNS})
  if(name STREQUAL "tunnel")
    # Each input starts and stops a whole relay on the model.
    target_link_libraries(fuzz_${name} PRIVATE model_fabric model_tunnel_world)
    math(EXPR runs "${runs} / 20")
  endif()
  set(arguments -seed=1 -runs=${runs} -max_len=4096 -timeout=60 -verbosity=0
                -use_cmp=0 -reload=0
                -print_final_stats=1 -artifact_prefix=${CMAKE_CURRENT_BINARY_DIR}/${name}-)
  if(seeds)
    list(JOIN seeds "," seed_list)
    list(APPEND arguments -seed_inputs=${seed_list})
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}.dict)
    list(APPEND arguments -dict=${CMAKE_CURRENT_SOURCE_DIR}/${name}.dict)
  endif()
  add_test(NAME fuzz.${name} COMMAND fuzz_${name} ${arguments})
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz)
endforeach()
