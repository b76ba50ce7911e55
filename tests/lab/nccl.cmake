# conda-forge's NCCL is a download of 330 MB, so only a long run fetches it.
find_program(IBRELAY_MICROMAMBA micromamba)
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/nccl)
if(IBRELAY_MICROMAMBA)
  add_test(NAME cli.nccl CONFIGURATIONS Long
           COMMAND ${IBRELAY_MICROMAMBA} create --quiet --yes --prefix ${prefix} --override-channels
                   --channel conda-forge nccl=2.32.3)
  set_tests_properties(cli.nccl PROPERTIES LABELS cli FIXTURES_SETUP nccl)
else()
  list(APPEND unavailable_fixtures nccl)
endif()

target_link_libraries(nccl_transport PRIVATE ${CMAKE_DL_LIBS})
