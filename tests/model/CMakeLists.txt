# Objects, not an archive: every symbol of the fabric must win over the real libraries'.
file(GLOB sources CONFIGURE_DEPENDS fabric/*.cpp)
add_library(model_fabric OBJECT ${sources})
target_include_directories(model_fabric PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(model_fabric PUBLIC pretend_card PkgConfig::IBRELAY_RDMA_CORE)
# The relay finds these with dlsym.
target_link_options(model_fabric INTERFACE LINKER:--export-dynamic-symbol=mlx5dv_*)

add_custom_target(model_all)

# A program on the model, with a test that none of its calls reaches a real library.
function(model_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE model_fabric ibrelay::ibrelay)
  set_target_properties(${name} PROPERTIES IBRELAY_CHECKED ON)
  add_dependencies(model_all ${name})
  add_test(NAME model.symbols.${name}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DPROGRAM=$<TARGET_FILE:${name}> -P
                   ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
  set_tests_properties(model.symbols.${name} PROPERTIES LABELS model)
endfunction()

function(model_test name)
  add_test(NAME model.${name} COMMAND ${ARGN})
  set_tests_properties(model.${name} PROPERTIES LABELS model TIMEOUT 900)
endfunction()

# Assertions are slow to optimise and gain nothing from it.
function(model_suite name)
  model_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

# The same cases twice: on the model here, and on Soft-RoCE in tests/lab/suites/verbs.sh.
add_library(verbs_case_objects OBJECT verbs/cases.cpp verbs/pair.cpp)
target_link_libraries(verbs_case_objects PUBLIC ibrelay::ibrelay Catch2::Catch2)
target_compile_options(verbs_case_objects PRIVATE -O0)
add_executable(verbs_cases verbs/on_device.cpp)
target_link_libraries(verbs_cases PRIVATE verbs_case_objects Catch2::Catch2WithMain)
model_suite(model_verbs_tests verbs/on_model.cpp verbs/strictness.cpp verbs/cards.cpp)
target_link_libraries(model_verbs_tests PRIVATE verbs_case_objects)
model_test(verbs model_verbs_tests)

file(GLOB sources CONFIGURE_DEPENDS library/*.cpp)
model_suite(model_library_tests ${sources})
model_test(library model_library_tests)

# The relay between scripted peers.
file(GLOB sources CONFIGURE_DEPENDS peers/*.cpp world/*.cpp)
add_library(model_world STATIC ${sources})
target_include_directories(model_world PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(model_world PUBLIC ibrelay_control pretend_card)

file(GLOB sources CONFIGURE_DEPENDS simulation/*.cpp)
model_program(model_simulate ${sources})
target_link_libraries(model_simulate PRIVATE model_world)
model_test(simulation model_simulate --seeds 2000)
add_test(NAME model.soak CONFIGURATIONS Long COMMAND model_simulate --seeds 200000)
set_tests_properties(model.soak PROPERTIES LABELS soak TIMEOUT 14400)

file(GLOB sources CONFIGURE_DEPENDS scenarios/*.cpp)
model_suite(model_scenario_tests ${sources})
target_link_libraries(model_scenario_tests PRIVATE model_world)
model_test(scenarios model_scenario_tests)
ibrelay_quick_test(model.scenarios model_scenario_tests)
foreach(card IN ITEMS mlx5 bnxt_re irdma)
  model_test(scenarios.${card} model_scenario_tests)
  model_test(simulation.${card} model_simulate --seeds 300)
  set_tests_properties(model.scenarios.${card} model.simulation.${card}
                       PROPERTIES ENVIRONMENT IBRELAY_MODEL_CARD=${card})
endforeach()

# Programs under the tunnel's library, with the relay between them.
add_library(model_tunnel_world STATIC tunnel/world/program.cpp tunnel/world/rogue.cpp)
target_link_libraries(model_tunnel_world PUBLIC model_world ibrelay_host random_verbs_rounds)
file(GLOB sources CONFIGURE_DEPENDS tunnel/*.cpp)
model_suite(model_tunnel_tests ${sources})
target_link_libraries(model_tunnel_tests PRIVATE model_tunnel_world)
model_test(tunnel model_tunnel_tests)
add_test(NAME model.tunnel_soak CONFIGURATIONS Long COMMAND model_tunnel_tests "[random],[soak]")
set_tests_properties(model.tunnel_soak PROPERTIES LABELS soak TIMEOUT 14400
                                                  ENVIRONMENT IBRELAY_MODEL_SEEDS=2000)

model_suite(model_thread_tests threads/threads_test.cpp)
target_link_libraries(model_thread_tests PRIVATE model_world)
model_test(threads model_thread_tests)

# All of it again, with the relay writing the pretend card's rings.
model_test(direct.scenarios model_scenario_tests)
model_test(direct.simulation model_simulate --seeds 2000)
model_test(direct.tunnel model_tunnel_tests)
model_test(direct.threads model_thread_tests)
add_test(NAME model.direct.soak CONFIGURATIONS Long COMMAND model_simulate --seeds 50000)
set_tests_properties(model.direct.soak PROPERTIES LABELS soak TIMEOUT 14400)
set_tests_properties(
  model.direct.scenarios model.direct.simulation model.direct.tunnel model.direct.threads
  model.direct.soak PROPERTIES ENVIRONMENT "IBRELAY_MODEL_CARD=mlx5;IBRELAY_MODEL_DATA_PATH=mlx5")
