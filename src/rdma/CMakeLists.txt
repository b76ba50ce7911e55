find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_RDMA_CORE REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ibrelay_rdma STATIC ${sources})
add_library(ibrelay::ibrelay ALIAS ibrelay_rdma)
target_compile_features(ibrelay_rdma PUBLIC cxx_std_20)
target_include_directories(ibrelay_rdma PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ibrelay_rdma PUBLIC PkgConfig::IBRELAY_RDMA_CORE)
