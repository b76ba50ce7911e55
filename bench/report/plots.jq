# The data of each plot, for bars.gnuplot.
include "figures";

def bar($name): samples("rate.\($name)") as $all | median("rate.\($name)"), $all[0], $all[-1];

def plots:
  (.sections.mlx5 // empty | {engine: {
    title: "One core on the real libmlx5, over a pretend card",
    axis: "millions of messages a second",
    series: ["bare loop, verbs", "ibrelay, verbs", "ibrelay, direct", "bare loop, direct"],
    groups: [(["32", "batches of 32"], ["1", "single messages"]) as [$batch, $heading]
      | [$heading, bar("bare_\($batch).verbs", "batch_\($batch).verbs", "batch_\($batch).mlx5",
                       "bare_\($batch).mlx5")]]}}) // {};

def script:
  "set title \(.title | tojson)",
  "set ylabel \(.axis | tojson)",
  "array series[\(.series | length)] = \(.series | tojson)",
  "$groups << END", (.groups[] | map(tojson) | join(" ")), "END";
