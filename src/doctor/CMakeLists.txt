ibrelay_part(doctor ibrelay_control ibrelay_host)
target_compile_definitions(ibrelay_doctor PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")
