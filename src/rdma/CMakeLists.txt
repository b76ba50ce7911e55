find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_RDMA_CORE REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ibrelay_rdma STATIC ${sources})
add_library(ibrelay::ibrelay ALIAS ibrelay_rdma)
set_target_properties(ibrelay_rdma PROPERTIES OUTPUT_NAME ibrelay EXPORT_NAME ibrelay
                                              POSITION_INDEPENDENT_CODE ON)
target_compile_features(ibrelay_rdma PUBLIC cxx_std_20)
target_include_directories(ibrelay_rdma PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ibrelay_rdma PUBLIC PkgConfig::IBRELAY_RDMA_CORE)

include(${PROJECT_SOURCE_DIR}/cmake/InstallLibrary.cmake)
