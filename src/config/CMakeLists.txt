find_package(yaml-cpp REQUIRED)

ibrelay_part(config LINKS ibrelay_os ibrelay_log ibrelay_protocols)
# The target gained its namespace in yaml-cpp 0.8.
target_link_libraries(ibrelay_config
                      PRIVATE $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
# route_kinds() is declared here and defined by the registry, so the two libraries need each other.
target_link_libraries(ibrelay_config INTERFACE $<LINK_ONLY:ibrelay_kinds>)
set_target_properties(ibrelay_config PROPERTIES LINK_INTERFACE_MULTIPLICITY 3)
