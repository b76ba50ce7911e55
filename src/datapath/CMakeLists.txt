ibrelay_part(datapath ibrelay_os ibrelay_protocols ibrelay_wire ibrelay_mlx5)
ibrelay_optimise_at_link_time(ibrelay_datapath)

# The data path and the adapters again, with IBRELAY_CHECK compiled in. These objects come first on
# a link line, so their definitions win. The linker may still take a shipped archive's member, for
# an instance of a standard template that it happens to hold.
if(IBRELAY_BUILD_TESTS)
  get_target_property(datapath_sources ibrelay_datapath SOURCES)
  get_target_property(protocol_sources ibrelay_protocols SOURCES)
  add_library(ibrelay_checked OBJECT ${datapath_sources} ${protocol_sources})
  target_compile_definitions(ibrelay_checked PUBLIC IBRELAY_CHECKED)
  target_link_libraries(ibrelay_checked PUBLIC ibrelay_datapath)
  target_link_options(ibrelay_checked INTERFACE LINKER:--allow-multiple-definition)
endif()
