ibrelay_part(doctor FOLDERS doctor LINKS ibrelay_control ibrelay_host)
target_compile_definitions(ibrelay_doctor PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")

ibrelay_part(load FOLDERS load LINKS ibrelay::ibrelay ibrelay_config ibrelay_log)
target_link_libraries(ibrelay_load PRIVATE nlohmann_json::nlohmann_json)

ibrelay_part(soak FOLDERS soak LINKS ibrelay_load ibrelay_admin ibrelay_wire)

ibrelay_part(hosts FOLDERS hosts LINKS ibrelay_control ibrelay_host)
