# Grouped bars with their ranges. A row of $groups is a heading, then for each of `series` its
# median, lowest and highest value.
set terminal svg size 720,320 font "sans-serif,13" background "white" noenhanced
set style data histograms
set style histogram errorbars gap 1 linewidth 1
set style fill solid border lc "#333333"
set errorbars 1 lc "#333333"
set border 3
set xtics nomirror scale 0
set ytics nomirror
set grid ytics lc "#cccccc"
set xrange [-0.6:|$groups| - 0.4]
set yrange [0:*]
set key below
array colours[4] = ["#cccccc", "#56b4e9", "#0072b2", "#777777"]
plot for [i = 1:|series|] $groups using 3 * i - 1 : 3 * i : 3 * i + 1 : xtic(1) \
  title series[i] lc rgb colours[i]
