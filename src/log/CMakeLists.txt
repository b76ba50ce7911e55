find_package(nlohmann_json REQUIRED)

ibrelay_part(log)
target_link_libraries(ibrelay_log PRIVATE nlohmann_json::nlohmann_json)
