add_executable(describe_commands describe_commands.cpp)
target_link_libraries(describe_commands PRIVATE ibrelay_cli)
add_executable(describe_keys describe_keys.cpp)
target_link_libraries(describe_keys PRIVATE ibrelay_kinds)

foreach(file IN ITEMS ibrelay.1 ibrelay.bash)
  add_custom_command(OUTPUT ${file}
                     COMMAND describe_commands ${CMAKE_CURRENT_SOURCE_DIR}/${file}.in ${file}
                     DEPENDS describe_commands ${file}.in)
endforeach()
add_custom_command(OUTPUT ibrelay.schema.json COMMAND ibrelay check --schema > ibrelay.schema.json
                   DEPENDS ibrelay)
add_custom_target(ibrelay_manuals ALL DEPENDS ibrelay.1 ibrelay.bash ibrelay.schema.json)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME relay)
install(TARGETS ibrelay)
install(TARGETS ibrelay_preload LIBRARY DESTINATION lib/ibrelay)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ibrelay.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ibrelay.bash RENAME ibrelay
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ibrelay.schema.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/ibrelay)
install(FILES ibrelay.sysusers RENAME ibrelay.conf DESTINATION lib/sysusers.d)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/config/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
configure_file(install_service.cmake.in install_service.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_service.cmake)

# A release has these libraries linked in, so it carries their licences.
if(IBRELAY_PORTABLE)
  set(licences ${CMAKE_INSTALL_DOCDIR}/licences)
  foreach(package IN ITEMS fmtlib libcli11-dev nettle-dev nlohmann-json3-dev yaml-cpp)
    string(REGEX REPLACE "-dev$" "" name ${package})
    install(FILES ${IBRELAY_LIBRARIES}/usr/share/doc/${package}/copyright RENAME ${name}
            DESTINATION ${licences})
  endforeach()
  install(FILES /usr/share/common-licenses/GPL-3 /usr/share/common-licenses/LGPL-3
          DESTINATION ${licences})
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cpack/Package.cmake)
endif()
