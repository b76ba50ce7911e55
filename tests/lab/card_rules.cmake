target_link_libraries(card_rules PRIVATE PkgConfig::IBRELAY_MLX5)
