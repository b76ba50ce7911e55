# The data of each plot, for bars.gnuplot.
include "figures";

def bar($name; $unit): samples($name) as $all | median($name), $all[0], $all[-1] | . / $unit;

# Bars of the samples named PREFIX.GROUP.SERIES, each as a multiple of the direct one in its group.
def against_direct($title; $prefix; $groups; $series):
  {$title, axis: "relative to a direct connection", series: [$series[][1]],
   groups: [$groups[] as [$group, $heading]
     | median("\($prefix).\($group).direct") as $unit
     | [$heading, ($series[][0] as $each | bar("\($prefix).\($group).\($each)"; $unit))]]};

def plots:
  [(.sections.engine // empty | {engine: {
     title: "Software overhead on one core (null devices)",
     axis: "millions a second",
     series: ["ibrelay", "DPDK testpmd"],
     groups: [["batches of 32", bar("rate.batch_32"; 1), bar("rate.testpmd_32"; 1)],
              ["single messages", bar("rate.batch_1"; 1), bar("rate.testpmd_1"; 1)]]}}),
   (.sections.messages // empty | {
     throughput: against_direct("Throughput (Soft-RoCE, instruction clock); higher is better";
       "messages_per_second"; sizes; relays),
     latency: against_direct("Median round trip (Soft-RoCE, instruction clock); lower is better";
       "round_trip_us"; sizes; relays)}),
   (.sections.nvme // empty | {
     nvme: against_direct("fio throughput (Soft-RoCE, instruction clock); higher is better";
       "mib_per_second"; fio_jobs; nvme_paths[1:])})]
  | add // {};

def script:
  "set title \(.title | tojson)",
  "set ylabel \(.axis | tojson)",
  "array series[\(.series | length)] = \(.series | tojson)",
  "$groups << END", (.groups[] | map(tojson) | join(" ")), "END";
