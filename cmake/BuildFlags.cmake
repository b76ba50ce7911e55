option(IBRELAY_WERROR "Treat compiler warnings as errors" OFF)
option(IBRELAY_LTO "Use link-time optimisation in Release builds" ON)
set(IBRELAY_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Reading the heavy headers once for each target makes a full build several times faster.
option(CMAKE_UNITY_BUILD "Compile each target as one file" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wnon-virtual-dtor
                    -Woverloaded-virtual -Wimplicit-fallthrough -Wno-missing-field-initializers)
if(IBRELAY_WERROR)
  add_compile_options(-Werror)
endif()

add_compile_definitions($<$<BOOL:$<TARGET_PROPERTY:IBRELAY_CHECKED>>:IBRELAY_CHECKED>)

if(IBRELAY_SANITIZE)
  add_compile_options(-fsanitize=${IBRELAY_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${IBRELAY_SANITIZE})
endif()

# For the targets on the data path and the programs that ship or measure it. Fat objects let the
# tests link the same libraries without paying for the optimisation again.
function(ibrelay_optimise_at_link_time target)
  if(IBRELAY_LTO AND CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(${target} PRIVATE -flto=auto -ffat-lto-objects)
    set_target_properties(${target} PROPERTIES IBRELAY_LINK_FLAG -flto=auto)
  endif()
endfunction()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(link_flag "$<TARGET_PROPERTY:IBRELAY_LINK_FLAG>")
  add_link_options("$<IF:$<BOOL:${link_flag}>,${link_flag},-fno-lto>")
endif()
