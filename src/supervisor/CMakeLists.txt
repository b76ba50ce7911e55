ibrelay_part(supervisor ibrelay_admin)
target_compile_definitions(ibrelay_supervisor PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")
