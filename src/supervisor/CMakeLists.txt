ibrelay_part(supervisor LINKS ibrelay_admin)
target_compile_definitions(ibrelay_supervisor PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")
