add_subdirectory(tunnel)
ibrelay_hot_part(tasks FOLDERS */task LINKS ibrelay_worker ibrelay_wire)
ibrelay_part(kinds FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} * tunnel/relay
             LINKS ibrelay_control ibrelay_tasks)
