find_package(nlohmann_json REQUIRED)

ibrelay_part(load ibrelay::ibrelay ibrelay_config ibrelay_log)
target_link_libraries(ibrelay_load PRIVATE nlohmann_json::nlohmann_json)
