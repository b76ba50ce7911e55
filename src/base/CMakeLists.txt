ibrelay_part(os FOLDERS os LINKS ibrelay::ibrelay Threads::Threads)
ibrelay_optimise_at_link_time(ibrelay_os)

ibrelay_part(log FOLDERS log)
target_link_libraries(ibrelay_log PRIVATE nlohmann_json::nlohmann_json)
