# The input of these is one section of the results.

def in_order($name): .samples[$name] // error("the results have no samples of \($name)");

def samples($name): in_order($name) | sort;

def middle: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def median($name): samples($name) | middle;

# A machine's speed drifts, so each sample is compared with the other's of the same run.
def ratio($name; $other): [in_order($name), in_order($other)] | transpose | map(.[0] / .[1]) | middle;

def sizes: [["64", "64 B"], ["4096", "4 KiB"], ["65536", "64 KiB"]];

def relays: [["ibrelay", "ibrelay"], ["textbook", "textbook"], ["copying", "textbook with a copy"]];

def message_paths: [["direct", "direct"]] + relays;

def fio_jobs: [
  ["4096.read", "4 KiB reads"], ["4096.write", "4 KiB writes"],
  ["131072.read", "128 KiB reads"], ["131072.write", "128 KiB writes"]
];

def nvme_paths: [["direct", "direct"], ["ibrelay", "ibrelay"], ["gateway", "kernel gateway"]];
