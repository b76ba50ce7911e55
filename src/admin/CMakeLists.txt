ibrelay_part(admin LINKS ibrelay_control ibrelay_config nlohmann_json::nlohmann_json)
target_compile_definitions(ibrelay_admin PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")

# The status page is compiled into the program, as a string literal.
file(READ views/status_page.html page)
file(CONFIGURE OUTPUT status_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS views/status_page.html)
target_include_directories(ibrelay_admin PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
