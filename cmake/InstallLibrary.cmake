# The install component "library": headers, archive, CMake package and pkg-config file.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ibrelay)
write_basic_package_version_file(ibrelayConfigVersion.cmake COMPATIBILITY SameMajorVersion)

# Relative to the file itself, so that it is right under any prefix given at install time.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/ibrelay.pc.in ibrelay.pc @ONLY)

install(TARGETS ibrelay_rdma EXPORT ibrelayTargets ARCHIVE COMPONENT library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ibrelay TYPE INCLUDE COMPONENT library)
install(EXPORT ibrelayTargets NAMESPACE ibrelay:: DESTINATION ${package_dir} COMPONENT library)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/ibrelayConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/ibrelayConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ibrelay.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
