find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_NETTLE REQUIRED nettle)
# The preload library prefers Nettle's archive, so that it works in a container without Nettle.
# Programs use the shared library, and so get its security updates.
find_library(IBRELAY_NETTLE_ARCHIVE NAMES libnettle.a nettle HINTS ${IBRELAY_NETTLE_LIBDIR} REQUIRED)

ibrelay_part(wire FOLDERS wire LINKS ibrelay_os)
set(is_preload "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>")
target_link_libraries(ibrelay_wire INTERFACE
                      "$<IF:${is_preload},${IBRELAY_NETTLE_ARCHIVE},${IBRELAY_NETTLE_LINK_LIBRARIES}>")
target_include_directories(ibrelay_wire SYSTEM PRIVATE ${IBRELAY_NETTLE_INCLUDE_DIRS})

ibrelay_part(host FOLDERS library LINKS ibrelay_wire)
# Packing a descriptor's few fields into vector registers only lengthens the path.
target_compile_options(ibrelay_host PRIVATE -fno-tree-vectorize)

file(GLOB sources CONFIGURE_DEPENDS preload/*.cpp)
add_library(ibrelay_preload SHARED ${sources})
target_link_libraries(ibrelay_preload PRIVATE ibrelay_host ${CMAKE_DL_LIBS})
# lookup.cpp needs tail calls in every type of build.
target_compile_options(ibrelay_preload PRIVATE -O2)
set_target_properties(ibrelay_preload PROPERTIES OUTPUT_NAME ibrelay-preload
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
set_target_properties(ibrelay_host ibrelay_wire ibrelay_os PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(ibrelay_host PRIVATE -fno-semantic-interposition)

# A program may bring a C++ library of its own, which the system's must not displace. So this one
# has private copies of that and of fmt.
foreach(target IN ITEMS ibrelay_host ibrelay_wire)
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
endforeach()
target_link_options(ibrelay_preload PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL,--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
