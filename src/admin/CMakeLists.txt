find_package(nlohmann_json 3.9 REQUIRED)

ibrelay_part(admin ibrelay_control ibrelay_config nlohmann_json::nlohmann_json)
target_compile_definitions(ibrelay_admin PRIVATE IBRELAY_VERSION="${PROJECT_VERSION}")
