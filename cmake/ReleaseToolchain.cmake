# The toolchain of scripts/release, whose programs run on any Linux with glibc 2.28. That script
# fetches the folders and sets these variables:
#
#   IBRELAY_CPU        x86_64 or aarch64
#   IBRELAY_COMPILERS  conda-forge's GCC, with a sysroot of that glibc
#   IBRELAY_LIBRARIES  rdma-core, and every other library as an archive or as headers
#   IBRELAY_RUNTIME    the root in which qemu-user runs what is built for another CPU
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES IBRELAY_CPU IBRELAY_COMPILERS IBRELAY_LIBRARIES
                                         IBRELAY_RUNTIME)
set(IBRELAY_PORTABLE ON)

set(CMAKE_CXX_COMPILER ${IBRELAY_COMPILERS}/bin/${IBRELAY_CPU}-conda-linux-gnu-g++)
if(NOT IBRELAY_CPU STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${IBRELAY_CPU})
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${IBRELAY_CPU} -L ${IBRELAY_RUNTIME})
endif()

# Nothing of this machine's may be found.
set(library_folder ${IBRELAY_LIBRARIES}/usr/lib/${IBRELAY_CPU}-linux-gnu)
set(CMAKE_FIND_ROOT_PATH ${IBRELAY_LIBRARIES})
foreach(kind IN ITEMS INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${library_folder}/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${IBRELAY_LIBRARIES})
set(CMAKE_SKIP_RPATH ON)

# Dropping unused functions also drops the program's need for verbs that only the preload library
# calls, and that an old libibverbs lacks.
set(CMAKE_CXX_FLAGS_INIT "-pthread -ffunction-sections -fdata-sections")
# The rdma-core that is linked with was built for a newer glibc. Each system has its own.
set(link_flags "-Wl,--gc-sections,--allow-shlib-undefined,-rpath-link,${library_folder}")
string(APPEND link_flags " -Wl,-z,relro,-z,now,-z,noexecstack")
# conda-forge's specs would give every program an RPATH into the compiler's folder.
string(APPEND link_flags " -specs=builtin.specs")
set(CMAKE_EXE_LINKER_FLAGS_INIT "${link_flags} -static-libstdc++ -static-libgcc")
# The preload library shares the program's libgcc_s: glibc unwinds a cancelled thread with that,
# through the library's frames, and a second copy of the unwinder would abort there.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${link_flags}")
