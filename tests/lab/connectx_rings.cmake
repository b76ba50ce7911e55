target_link_libraries(connectx_rings PRIVATE pretend_card PkgConfig::IBRELAY_RDMA_CORE Threads::Threads)
