# The generated parts of performance.md, and the verdicts that bench/run prints. A section yields
# its parts of the page as strings, and its targets as objects.
include "figures";

def grouped: if length > 3 then (.[:-3] | grouped) + "," + .[-3:] else . end;

def fixed($places):
  pow(10; $places) as $scale
  | (fabs * $scale | round) as $units
  | (if . < 0 and $units > 0 then "-" else "" end)
    + ($units / $scale | floor | tostring | grouped)
    + (if $places == 0 then "" else "." + ($units % $scale + $scale | tostring | .[1:]) end);

def spread($name; $places):
  samples($name) as $all
  | (median($name) | fixed($places))
    + if $all[0] == $all[-1] then ""
      else " (\($all[0] | fixed($places))–\($all[-1] | fixed($places)))" end;

# Older results counted the device's work along with the relay's, and their caption says so.
def has_own_counts: any(.samples | keys[]; startswith("own_instructions."));
def counted($name): (if has_own_counts then "own_" else "" end) + "instructions.\($name)";

def row: "| " + join(" | ") + " |";

def table($heads; rows): [($heads | row), "|" + "---|" * ($heads | length), (rows | row)] | join("\n");

# A table of the samples named PREFIX.ROW.COLUMN.
def grid($title; $prefix; $rows; $columns; $places):
  table([$title, $columns[][1]];
    $rows[] as [$row, $heading]
    | [$heading, ($columns[][0] as $column | spread("\($prefix).\($row).\($column)"; $places))]);

def verdict($met): if $met then "met" else "**missed**" end;

# A figure is rounded away from its limit's side, so that a miss never prints as the limit itself.
def at_least($what; $value; $limit; $unit):
  [$what, "at least \($limit)\($unit)", "\($value * 100 | floor / 100 | fixed(2))\($unit)",
   verdict($value >= $limit)];

def at_most($what; $value; $limit; $unit):
  [$what, "at most \($limit)\($unit)", "\($value * 100 | ceil / 100 | fixed(2))\($unit)",
   verdict($value <= $limit)];

def targets(rows): {targets: table(["target", "limit", "result", "verdict"]; rows)};

# `rows` is run once for each clock, and finds the prefix of that one's samples in `.clock`.
def targets_on_both_clocks(rows):
  {targets: table(["target", "limit", "instruction clock", "verdict", "wall clock", "verdict"];
    [[{clock: ""} + . | rows], [{clock: "wall."} + . | rows]] | transpose[] | .[0] + .[1][2:])};

def caption($section):
  .machine as $machine
  | [.samples | keys[] | select(startswith("wall.")) | ltrimstr("wall.")][0] as $on_both_clocks
  | "`bench/run \($section)` on \(.date), \(.runs) run\(if .runs == 1 then "" else "s" end)"
    + (if $on_both_clocks
       then " on the wall clock and \(samples($on_both_clocks) | length) on the instruction clock. "
       else ". " end)
    + "Machine: \($machine.cpus) CPUs of \($machine.cpu)"
    + (if $machine.hypervisor == "" then "" else ", in a virtual machine" end)
    + "; \($machine.compiler)."
    + (if $machine.guest == "" then "" else " Guest: \($machine.guest)." end)
    + (if any(.samples | keys[]; startswith("instructions.")) and (has_own_counts | not)
       then " These counts of instructions include the device's own work." else "" end)
    + (if .busy_percent_before <= 10 then ""
       else " **Other work kept the CPUs \(.busy_percent_before)% busy, so the times mean little.**"
       end);

def counts:
  # Each has a name, a heading and options. The relay's also have their targets, which include the
  # pretend card: instructions, and misses.
  def cases:
    ["bare_32", "a bare loop, batches of 32", "--loop bare"],
    ["batch_32", "**batches of 32**", "--batch 32", 177, 0],
    ["bare_1", "a bare loop, single messages", "--loop bare --batch 1"],
    ["batch_1", "**single messages**", "--batch 1", 500, 0],
    ["bare_1024", "a bare loop, 1,024 connections", "--loop bare --connections 1024 --interleave"],
    ["interleaved_1024", "**1,024 connections**", "--connections 1024 --interleave", 480, 10],
    ["tunnel_1", "**a tunnel's single writes**", "--tunnel 1 --batch 1", 1000, 0],
    ["tunnel_256", "**256 tunnelled pairs**", "--tunnel 1 --connections 256 --interleave", 1100, 12],
    ["nvme_256", "**256 NVMe queues, reading**", "--nvme read --connections 256 --interleave", 1700, 35];
  def both($name; $places):
    "\(median("own_\($name)") | fixed($places)) (\(median($name) | fixed($places)))";
  table(["the relay's share (with the card)", "options", "direct: instructions", "misses",
         "verbs: instructions", "misses"];
    cases as [$name, $heading, $options]
    | [$heading, "`\($options)`",
       (("mlx5", "verbs") as $path
        | both("instructions.\($name).\($path)"; 0), both("misses.\($name).\($path)"; 1))]),
  table(["counted (least possible)", "doorbells", "work requests", "completions", "one-way trips"];
    (["message", "a single message", [1, 2, 2, 2]],
     ["batch_32", "a message in a batch of 32", [1 / 32, 2, 33 / 32, 2]],
     ["nvme_read", "an NVMe read", [2, 5, 3, 4]],
     ["nvme_write", "an NVMe write, not in its capsule", [3, 5, 4, 6]],
     ["tunnel", "a tunnel's signalled write", [2, 3, 2, 3]]) as [$name, $heading, $least]
    | [$heading,
       (([["doorbells", "work_requests", "completions", "trips"], $least] | transpose[]) as [$what, $floor]
       | "\(median("\($what).\($name)") | fixed(2)) (\($floor * 100 | round / 100))")]),
  targets(
    cases as [$name, $heading, $options, $instructions, $misses]
    | select($instructions)
    | at_most("`\($options)`, direct, instructions"; median("instructions.\($name).mlx5"); $instructions; ""),
      # A few misses in 150,000 messages are the difference between two starts.
      at_most("`\($options)`, direct, misses"; median("misses.\($name).mlx5") * 100 | round / 100; $misses; ""));

def paths: "verbs", "mlx5";

def rate_and_count($name; $places):
  if .samples["rate.\($name)"] == null then ""
  else spread("rate.\($name)"; $places)
    + if .samples["instructions.\($name)"] then "; \(spread(counted("\($name)"); 0))" else "" end
  end;

def mlx5:
  def target($what; $name; $other; $limit):
    at_least($what; ratio("rate.\($name)"; "rate.\($other)"); $limit; " ×");
  def path_name: if . == "mlx5" then "direct" else . end;
  table(["millions a second; instructions each", "options", "verbs path", "direct path"];
    (["textbook", "the textbook relay's loop", "--loop textbook"],
     ["bare_32", "a bare loop, batches of 32", "--loop bare"],
     ["batch_32", "**ibrelay, batches of 32**", "--batch 32"],
     ["bare_1", "a bare loop, single messages", "--loop bare --batch 1"],
     ["batch_1", "**ibrelay, single messages**", "--batch 1"],
     ["interleaved_64", "64 connections, one message each", "--connections 64 --interleave"],
     ["bare_1024", "a bare loop, 1,024 connections", "--loop bare --connections 1024 --interleave"],
     ["interleaved_1024", "1,024 connections, one message each", "--connections 1024 --interleave"],
     ["nvme_read", "NVMe reads", "--nvme read"],
     ["nvme_write", "NVMe writes", "--nvme write"],
     ["nvme_256", "NVMe reads on 256 queues", "--nvme read --connections 256 --interleave"],
     ["tunnel", "a tunnel's writes, each signalled", "--tunnel 1"],
     ["lanes_apart", "two workers share one connection", "--workers 2"],
     ["two_workers", "two workers, a connection each", "--workers 2 --connections 2 --lanes together"],
     ["two_processes", "two processes, summed", ""]) as [$name, $heading, $options]
    | [$heading, if $options == "" then "" else "`\($options)`" end,
       (paths as $path | rate_and_count("\($name).\($path)"; 1))]),
  "![Rates on libmlx5, beside the bare loops](plots/engine.svg)",
  targets(
    ((["verbs", 0.9], ["mlx5", 3]) as [$path, $limit]
     | target("\($path | path_name), batches of 32, against the bare verbs loop";
         "batch_32.\($path)"; "bare_32.verbs"; $limit)),
    ((["verbs", 0.8], ["mlx5", 2]) as [$path, $limit]
     | target("\($path | path_name), single messages, against the bare verbs loop";
         "batch_1.\($path)"; "bare_1.verbs"; $limit)),
    (paths as $path
     | target("\($path | path_name), 1,024 connections, against single messages on one";
         "interleaved_1024.\($path)"; "batch_1.\($path)"; 0.6)),
    (("read", "write") as $kind
     | target("direct, NVMe \($kind)s, against verbs"; "nvme_\($kind).mlx5"; "nvme_\($kind).verbs"; 2)),
    (paths as $path
     | target("\($path | path_name), two workers, against two processes";
         "two_workers.\($path)"; "two_processes.\($path)"; 0.95)));

def features:
  table(["millions a second; instructions each", "options", "verbs path", "direct path"];
    (["nvme_large", "NVMe reads of 512 KiB", "--nvme read --size 524288"],
     ["nfs_read", "NFS reads of 4 KiB", "--nfs read"],
     ["nfs_write", "NFS writes of 4 KiB", "--nfs write"],
     ["nfs_large", "NFS reads of 1 MiB", "--nfs read --size 1048576"],
     ["iser_read", "iSER reads of 4 KiB", "--iser read"],
     ["iser_write", "iSER writes of 4 KiB", "--iser write"],
     ["iser_large", "iSER reads of 512 KiB", "--iser read --size 524288"],
     ["tunnel_gathered", "a tunnel's writes of 4 KiB", "--tunnel 1 --size 4096"],
     ["tunnel_large_write", "a tunnel's writes of 1 MiB", "--tunnel 1 --size 1048576"],
     ["tunnel_read", "a tunnel's reads of 64 B", "--tunnel 1 --reads"],
     ["tunnel_large_read", "a tunnel's reads of 1 MiB", "--tunnel 1 --reads --size 1048576"],
     ["datagrams", "datagrams of 64 B", "--datagrams"],
     ["single_datagrams", "single datagrams of 4 KiB", "--datagrams --batch 1 --size 4096"])
      as [$name, $heading, $options]
    | [$heading, "`\($options)`", (paths as $path | rate_and_count("\($name).\($path)"; 2))]);

def engine:
  table(["case", "command", "millions a second", "instructions each"];
    (["batch_32", "batches of 32", "engine_bench --batch 32"],
     ["large_messages", "messages of 1 MiB", "engine_bench --size 1048576"],
     ["busy", "1,024 busy connections", "engine_bench --connections 1024"],
     ["idle", "10,000 idle connections", "engine_bench --idle 10000"],
     ["idle_small_queues", "the same, Soft-RoCE's CQ limit", "engine_bench --idle 10000 --max-cqe 32767"],
     ["send_raw", "a send in raw verbs", "library_bench raw"],
     ["send_library", "a send through the [library](library.md)", "library_bench library"])
      as [$name, $heading, $command]
    | [$heading, "`\($command)`", spread("rate.\($name)"; 1), spread(counted("\($name)"); 0)]);

def messages:
  # Older results have no samples of ib_send_bw.
  (if .samples["ib_send_bw.64.ibrelay"] then "ib_send_bw" else "messages_per_second" end) as $rate
  | grid("messages a second"; "messages_per_second"; sizes; message_paths; 0),
    grid("median round trip, µs"; "round_trip_us"; sizes; message_paths; 0),
    targets_on_both_clocks(
      def against($name; $other): ratio("\(.clock + $name).ibrelay"; "\(.clock + $name).\($other)");
      sizes[] as [$size, $heading]
      | at_least("`\($rate)` at \($heading), against the better textbook relay";
          [against("\($rate).\($size)"; "textbook", "copying")] | min; 1; " ×"));

def scale:
  table(["connections", "set-up, ms each", "relay's CPU time, ms each", "own memory, KiB each"];
    ("10", "100", "1000") as $count
    | [($count | grouped),
       (("set_up_ms", "set_up_cpu_ms", "own_kib") as $name | spread("\($name).\($count)"; 1))]),
  table(["new connections", "a second", "round trip, µs: median", "p99", "longest"];
    (["alone", "none"], ["direct", "straight to the server"], ["relayed", "through the relay"])
      as [$name, $heading]
    | [$heading, if $name == "alone" then "" else spread("connects_per_second.\($name)"; 1) end,
       (("p50", "p99", "max") as $key | spread("round_trip_us.\($name).\($key)"; 0))]),
  "A relay with 100 idle connections used \(spread("idle_percent"; 2)) per cent of a CPU.",
  targets(
    at_most("set-up time each, at 1,000 against 100"; ratio("set_up_ms.1000"; "set_up_ms.100");
      1.5; " ×"),
    at_most("memory each, at 1,000 against 100"; ratio("own_kib.1000"; "own_kib.100"); 1.5; " ×"),
    ["own memory each, at 1,000", "at most 64 KiB", spread("own_kib.1000"; 1), verdict(median("own_kib.1000") <= 64)],
    ["longest round trip beside new connections", "at most 100,000 µs",
     spread("round_trip_us.relayed.max"; 0),
     verdict(median("round_trip_us.relayed.max") <= 100000)],
    ["an idle relay", "under 1% of a CPU", spread("idle_percent"; 2), verdict(median("idle_percent") < 1)]);

def shares:
  def error_of($name; $limit): 100 * (median($name) / $limit - 1 | fabs);
  [["none", "no limit"], ["capped", "`max_bandwidth: 1MiB`"]] as $settings
  | table(["the route has", "messages a second: 1 connection", "64 connections",
           "p99, µs: alone", "beside the 64"];
      $settings[] as [$name, $heading]
      | [$heading, (("modest", "greedy") as $client | spread("rate.\($name).\($client)"; 0)),
         (("alone", "beside") as $crowd | spread("p99_us.\($name).\($crowd)"; 0))]),
    "`max_rate: 1000` let \(spread("limited.max_rate"; 0)) messages a second through. "
    + "`max_bandwidth: 2MiB`, which is 512 messages of 4 KiB, let "
    + "\(spread("limited.max_bandwidth"; 0)) through.",
    targets(
      at_most("`max_rate`'s error"; error_of("limited.max_rate"; 1000); 5; "%"),
      at_most("`max_bandwidth`'s error"; error_of("limited.max_bandwidth"; 512); 5; "%"),
      ($settings[] as [$name, $heading]
      | select($name | startswith("none") | not)
      | at_least("\($heading): 1 connection against 64";
          ratio("rate.\($name).modest"; "rate.\($name).greedy"); 0.9; " ×"),
        at_most("\($heading): p99 against alone";
          ratio("p99_us.\($name).beside"; "p99_us.\($name).alone"); 2; " ×")));

def nvme:
  grid("MiB a second"; "mib_per_second"; fio_jobs; nvme_paths; 1),
  targets_on_both_clocks(
    fio_jobs[] as [$job, $heading]
    | "\(.clock)mib_per_second.\($job)" as $name
    | at_least("\($heading), against the gateway";
        ratio("\($name).ibrelay"; "\($name).gateway"); 1; " ×"));

def connectx:
  [["verbs", "ibrelay, verbs"], ["mlx5", "direct"], ["wide", "direct, `--window 128`"], relays[1:][]] as $relays
  | grid("`ib_send_bw`, messages a second"; "ib_send_bw"; sizes; $relays; 0),
    grid("the relay's CPU time for each, µs"; "cpu_us"; sizes; $relays; 2),
    grid("fio, MiB a second"; "mib_per_second"; fio_jobs; nvme_paths; 1),
    targets(
      (sizes[] as [$size, $heading]
       | def against($name; $own): [("textbook", "copying") as $other
           | ratio("\($name).\($size).\($own)"; "\($name).\($size).\($other)")];
         at_least("`ib_send_bw` at \($heading), against the better textbook relay";
           against("ib_send_bw"; "verbs") | min; 1; " ×"),
         at_most("direct, CPU time at \($heading), against the better textbook relay";
           against("cpu_us"; "mlx5") | max; 0.5; " ×")),
      (fio_jobs[] as [$job, $heading]
       | at_least("\($heading), against the gateway";
           ratio("mib_per_second.\($job).ibrelay"; "mib_per_second.\($job).gateway"); 1; " ×")));

def tunnel:
  def added($name): median(counted("\($name)")) - median(counted("plain"));
  def paths: [["direct", "direct"], ["tunnel", "tunnel"]];
  table(["the relay", "command", "millions a second", "instructions each"];
    (["messages", "a `messages` route", "engine_bench"],
     ["writes_1", "writes, each signalled", "engine_bench --tunnel 1"],
     ["writes_32", "writes, one in 32 signalled", "engine_bench --tunnel 32"]) as [$name, $heading, $command]
    | [$heading, "`\($command)`", spread("rate.\($name)"; 1), spread(counted("\($name)"); 0)]),
  table(["the library", "command", "instructions for a post and its completion"];
    (["plain", "no library, or no peer on the other fabric"],
     ["near", "a peer on the same fabric, beside others"],
     ["far", "a peer on the other fabric"],
     ["far_batched", "the same, with one acknowledgement for 32 requests"]) as [$name, $heading]
    | [$heading, "`host_bench \($name)`", spread(counted("\($name)"); 0)]),
  grid("MiB a second at 1 MiB, emulated"; "mib_per_second";
    [["write", "`ib_write_bw`"], ["read", "`ib_read_bw`"]]; paths; 1),
  "`ib_send_bw` through a `messages` route got \(spread("mib_per_second.send.messages"; 1)).",
  grid("median latency at 64 B, µs, emulated"; "latency_us";
    [["send", "`ib_send_lat`"], ["read", "`ib_read_lat`"]]; paths; 0),
  targets(
    at_least("signalled writes, against messages"; ratio("rate.writes_1"; "rate.messages"); 0.4; " ×"),
    ["instructions that the library adds", "at most 150", (added("far") | fixed(0)),
     verdict(added("far") <= 150)],
    (("write", "read") as $kind
     | at_least("\($kind)s of 1 MiB, against sends on a `messages` route";
         ratio("mib_per_second.\($kind).tunnel"; "mib_per_second.send.messages"); 0.9; " ×")));

def pairs:
  grid("KiB for each further pair"; "kib";
    [["resident", "the relay's anonymous memory"], ["pinned", "pinned memory"],
     ["counted", "counted against `memory_limit`"]];
    [["verbs", "verbs path"], ["mlx5", "direct path"]]; 1),
  targets(paths as $path | at_most("an idle pair, \($path)"; median("kib.resident.\($path)"); 32; " KiB"));

def memory:
  def share($name): 100 * ratio("mib.\($name).borrowing"; "mib.\($name).whole");
  def kept($name): ratio(counted("\($name).whole"); counted("\($name).borrowing"));
  grid("MiB mapped"; "mib";
    [["idle_messages", "10,000 idle `messages`"], ["idle_nfs", "10,000 idle NFS"],
     ["busy_nfs", "2,000 NFS, 100 busy"]];
    [["whole", "all from the start"], ["borrowing", "borrowing"]]; 0),
  table(["instructions each", "all from the start", "borrowing"];
    (["messages", "messages"], ["nvme_read", "16 KiB NVMe reads"]) as [$name, $heading]
    | [$heading, (("whole", "borrowing") as $how | spread(counted("\($name).\($how)"); 0))]),
  targets(
    at_most("idle `messages`"; share("idle_messages"); 12.5; "%"),
    at_most("idle NFS"; share("idle_nfs"); 12.5; "%"),
    at_most("2,000 NFS, 100 busy"; median("mib.busy_nfs.borrowing") / 1024; 4; " GiB"),
    ((["messages", "messages"], ["nvme_read", "16 KiB NVMe reads"]) as [$name, $heading]
    | at_least("\($heading) per instruction"; kept($name); 0.95; " ×"),
      at_least("\($heading) per second";
        ratio("rate.\($name).borrowing"; "rate.\($name).whole"); 0.95; " ×")));

def control:
  def operations:
    ["check", "`check`", "route"], ["diff", "`check --diff`", "route"], ["start", "starting", "route"],
    ["reload", "`reload`", "route"], ["rename", "`reload`, with every name new", "route"],
    ["upgrade", "`upgrade`", "route"], ["connect", "connecting", "connection"],
    ["close", "closing", "connection"], ["drain", "`drain --deadline`", "connection"],
    ["metrics", "`/metrics`", "connection"], ["top", "`top`", "connection"],
    ["status", "`status`", "connection"];
  def protocols: "messages", "nfs";
  table(["operation", "for each", (protocols | "`\(.)`: small, µs", "large, µs"),
         "large `messages`: in all, ms", "longest turn, ms"];
    operations as [$name, $heading, $unit]
    | [$heading, $unit, (protocols as $protocol | (100, 1000) as $size
         | median("each.\($name).\($protocol).\($size)") | fixed(0)),
       (median("all.\($name).messages.1000") / 1000 | fixed(0)),
       (median("turn.\($name).messages.1000") / 1000 | if . == 0 then "" else fixed(1) end)]),
  table(["a tunnel", "for each", "1,024 pairs, µs", "10,000 pairs, µs", "in all, ms", "longest turn, ms"];
    (["link", "linking", "process"], ["upgrade", "`upgrade`", "process"],
     (operations | select(.[2] == "connection") | .[2] = "pair")) as [$name, $heading, $unit]
    | [$heading, $unit, ((32, 100) as $size | median("each.\($name).tunnel.\($size)") | fixed(0)),
       (median("all.\($name).tunnel.100") / 1000 | fixed(0)),
       (median("turn.\($name).tunnel.100") / 1000 | fixed(1))]),
  table(["µs of CPU time", (("tcp", "udp") | "`\(.)`: direct", "relayed (the relay's part)")];
    (["first_100", "each of the first 100 connections"], ["next_900", "each of the next 900"],
     ["small", "a round trip of 64 B"], ["large", "a round trip of 1 MiB, or 60 kB for `udp`"])
    as [$name, $heading]
    | [$heading, (("tcp", "udp") as $protocol | "\($protocol).\($name)" as $case
        | (median("\($case).direct.all") | fixed(0)),
          "\(median("\($case).relayed.all") | fixed(0)) (\(median("\($case).relayed.relay") | fixed(0)))")]),
  targets(
    (protocols as $protocol | operations as [$name, $heading, $unit]
     | at_most("\($heading), `\($protocol)`: cost for each \($unit), large against small";
         ratio("each.\($name).\($protocol).1000"; "each.\($name).\($protocol).100"); 1.3; " ×")),
    (protocols as $protocol
     | at_most("the longest turn of a scrape, `\($protocol)`";
         median("turn.metrics.\($protocol).1000") / 1000; 1; " ms")),
    (("tcp", "udp") as $protocol
     | at_most("a later `\($protocol)` connection, against an early one";
         ratio("\($protocol).next_900.relayed.relay"; "\($protocol).first_100.relayed.relay"); 1.3; " ×")));

# Payload alone: framing and headers only make the link easier to fill.
def sizing:
  def power_of_two: pow(2; log2 | ceil);
  table(["message size", ((100, 200, 400) | "\(.) Gb/s")];
    ([256, "256 B"], [1024, "1 KiB"], [4096, "4 KiB"], [65536, "64 KiB"]) as [$size, $heading]
    | [$heading, ((100, 200, 400) * 1e9 / 8 / $size
       | "\(. / 1e6 | fixed(1)) M/s, window \([(. * 10e-6 | power_of_two), 4] | max | fixed(0))")]);

def parts($name):
  .sections[$name]
  | if $name == "counts" then counts
    elif $name == "mlx5" then mlx5
    elif $name == "features" then features
    elif $name == "pairs" then pairs
    elif $name == "engine" then engine
    elif $name == "messages" then messages
    elif $name == "connectx" then connectx
    elif $name == "memory" then memory
    elif $name == "scale" then scale
    elif $name == "shares" then shares
    elif $name == "tunnel" then tunnel
    elif $name == "control" then control
    else nvme end;

def block($name):
  if $name == "sizing" then sizing
  elif .sections[$name] == null then "Not measured yet: run `bench/run \($name)`."
  else [(.sections[$name] | caption($name)), (parts($name) | strings)] | join("\n\n")
  end;

def verdicts: (.sections | keys[]) as $name | parts($name) | objects | "\n\($name):\n\(.targets)";
