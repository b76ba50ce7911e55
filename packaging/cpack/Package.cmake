# `cpack` in the build folder makes a .deb of the relay. With the toolchain of scripts/release it
# also makes a tarball and an .rpm. The library is left to `cmake --install`.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};relay;/")
set(CPACK_SET_DESTDIR ON)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_PROJECT_CONFIG_FILE ${here}/choose_prefix.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                                GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${here}/arrange_files.cmake)
set(CPACK_PACKAGE_CONTACT "ibrelay" CACHE STRING "The Maintainer field of the package")
set(CPACK_PACKAGE_FILE_NAME ibrelay-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION
    "ibrelay accepts RDMA connections on one InfiniBand or RoCE port and continues
them on another. Clients and servers need no change. It includes the library
under which MPI and other one-sided programs cross.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
# libibverbs loads its drivers at run time, where dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "ibverbs-providers, systemd | systemd-standalone-sysusers | systemd-sysusers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "rdma-core, iproute2")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, keepalived")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${here}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# rpmbuild adds the libraries, and the versions of their symbols.
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RPM_PACKAGE_LICENSE Apache-2.0)
set(CPACK_RPM_PACKAGE_VENDOR ibrelay)
set(CPACK_RPM_PACKAGE_GROUP Unspecified)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_AUTOPROV no)
set(CPACK_RPM_PACKAGE_REQUIRES_POST /usr/bin/systemd-sysusers)
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${here}/postinst)
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${here}/prerm)
set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${here}/postrm)
set(CPACK_RPM_USER_FILELIST "%config(noreplace) /etc/ibrelay/ibrelay.yaml")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/lib/sysusers.d /usr/share/man /usr/share/man/man1
    /usr/share/bash-completion /usr/share/bash-completion/completions)
# The files are already stripped and compressed, and this machine's strip knows only its own CPU.
set(CPACK_RPM_SPEC_INSTALL_POST /bin/true)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")

if(IBRELAY_PORTABLE)
  list(APPEND CPACK_GENERATOR TGZ RPM)
  set(CPACK_RPM_PACKAGE_LICENSE "Apache-2.0 AND LGPL-3.0-or-later AND MIT AND BSD-3-Clause")
  string(REPLACE x86_64 amd64 architecture ${IBRELAY_CPU})
  string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
  # dpkg-shlibdeps would name this machine's versions.
  string(PREPEND CPACK_DEBIAN_PACKAGE_DEPENDS
         "libc6 (>= 2.28), libgcc-s1, libibverbs1 (>= 33), librdmacm1 (>= 33), ")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
include(CPack)
