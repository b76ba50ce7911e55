find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_NETTLE REQUIRED IMPORTED_TARGET GLOBAL nettle)

ibrelay_part(wire ibrelay_os)
target_link_libraries(ibrelay_wire PRIVATE PkgConfig::IBRELAY_NETTLE)
