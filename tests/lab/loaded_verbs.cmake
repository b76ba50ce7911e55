target_link_libraries(newer_verbs PRIVATE ${CMAKE_DL_LIBS})

# This one must have no libibverbs until it loads that library itself.
set_target_properties(verbs_by_dlsym PROPERTIES LINK_LIBRARIES "${CMAKE_DL_LIBS}")
