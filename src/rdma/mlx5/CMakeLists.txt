ibrelay_part(mlx5 LINKS ibrelay_os ${CMAKE_DL_LIBS})
ibrelay_optimise_at_link_time(ibrelay_mlx5)
