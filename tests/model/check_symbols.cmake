# Fails if PROGRAM leaves a verbs or rdma_cm call to the real libraries. Only the functions that
# name a constant may come from them.
execute_process(COMMAND ${NM} --dynamic --undefined-only ${PROGRAM} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " _?(ibv|rdma)_[a-z0-9_]+" calls "${symbols}")
list(FILTER calls EXCLUDE REGEX "_str$")
if(calls)
  message(FATAL_ERROR "tests/model/fabric does not model:" ${calls})
endif()
