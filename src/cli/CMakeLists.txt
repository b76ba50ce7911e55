find_package(CLI11 REQUIRED)

# The subcommands are a library, from which the manual page and the completions are also made.
ibrelay_part(cli LINKS ibrelay_supervisor ibrelay_doctor ibrelay_hosts ibrelay_soak)
get_target_property(sources ibrelay_cli SOURCES)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
set_target_properties(ibrelay_cli PROPERTIES SOURCES "${sources}")
target_compile_definitions(ibrelay_cli PUBLIC IBRELAY_VERSION="${PROJECT_VERSION}")

add_executable(ibrelay main.cpp)
target_link_libraries(ibrelay PRIVATE CLI11::CLI11 ibrelay_cli)
set_target_properties(ibrelay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(ibrelay ibrelay_preload)
ibrelay_optimise_at_link_time(ibrelay)
