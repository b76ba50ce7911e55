find_library(MLX5_LIBRARY mlx5 REQUIRED)
target_link_libraries(card_rules PRIVATE ${MLX5_LIBRARY})
