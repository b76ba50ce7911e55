ibrelay_part(mlx5 ibrelay_os ibrelay_wire ${CMAKE_DL_LIBS})
ibrelay_optimise_at_link_time(ibrelay_mlx5)
