find_package(yaml-cpp REQUIRED)

ibrelay_part(config ibrelay::ibrelay ibrelay_log ibrelay_protocols)
# The target gained its namespace in yaml-cpp 0.8.
target_link_libraries(ibrelay_config
                      PRIVATE $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
