#include "engine_bench/options.hpp"

#include <fmt/format.h>
#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

namespace ibrelay::bench {
namespace {

constexpr std::string_view help = R"(Usage: engine_bench [OPTION]...

Runs the relay's workers on the real libmlx5 over a pretend card, with traffic both ways, and prints
their rate for each second of CPU time. That is software overhead, the card's included, and no wire
rate. A receive and its send count as one message. It fails unless the relay's counts and the
card's agree.

  --data-path NAME   verbs, or mlx5 to use the card's rings directly (verbs)
  --loop NAME        relay, or a yardstick: textbook or bare (relay)
  --batch N          messages that arrive together (32)
  --connections N    busy connections, which take turns to bring a batch (1)
  --interleave       make each batch of one message from each of several connections
  --idle N           further connections that stay silent (0)
  --size BYTES       of each message (64), or of each storage transfer (4096)
  --slot-size BYTES  of each buffer, if that is more than --size
  --inline BYTES     send messages of up to this size inline (0)
  --max-cqe N        the card's limit on a completion queue (4194303)
  --workers 1|2      one for both ports, or one for each (1)
  --lanes WHERE      apart, on a worker each, or together on one (apart)
  --nvme read|write  NVMe commands, staged by the nvme-of adapter, instead of messages
  --nfs read|write   the same for NFS
  --iser read|write  the same for iSER
  --datagrams        datagrams instead of messages
  --tunnel N         a tunnel's writes instead of messages, one in N of them signalled
  --reads            with --tunnel, reads instead of writes
  --borrow           start with the default min_window or min_staging_size, and borrow the rest
  --footprint WHAT   run nothing, and print the MiB that default messages or nfs connections map
  --seconds S        how long to run (1)
  --messages N       instead, stop soon after N, using no threads; for callgrind
  --counts           also print the messages, doorbells and completions
  --charges N        instead of a rate, print what the card counts for each of N operations:
                     doorbells, work requests, completions and one-way trips on the wire
)";

[[noreturn]] void refuse(std::string_view mistake) {
  fmt::print(stderr, "engine_bench: {}; see --help\n", mistake);
  std::exit(2);
}

template <typename Number>
Number number_for(std::string_view flag, Number least, Number most) {
  const std::string_view text = optarg;
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || !(value >= least && value <= most)) {
    refuse(fmt::format("--{} takes a number from {} to {}, not '{}'", flag, least, most, text));
  }
  return value;
}

/// The option's place among `words`.
template <typename Choice>
Choice choice_for(std::string_view flag, std::initializer_list<std::string_view> words) {
  const auto* const found = std::ranges::find(words, std::string_view(optarg));
  if (found == words.end()) refuse(fmt::format("--{} takes {}", flag, fmt::join(words, " or ")));
  return static_cast<Choice>(found - words.begin());
}

Storage storage_for(std::string_view flag, Storage::Protocol protocol) {
  return {protocol, choice_for<Transfer>(flag, {"read", "write"})};
}

void apply_flag(std::string_view flag, Options& options) {
  constexpr std::uint32_t most_connections = 100'000;
  if (flag == "batch") options.batch = number_for<std::uint32_t>(flag, 1, queues::batch_size);
  if (flag == "connections") options.connections = number_for(flag, 0U, most_connections);
  if (flag == "interleave") options.interleave = true;
  if (flag == "idle") options.idle = number_for(flag, 0U, most_connections);
  if (flag == "size") options.size = number_for(flag, 1U, 1U << 24);
  if (flag == "max-cqe") options.max_cqe = number_for(flag, 255, 1 << 24);
  if (flag == "workers") options.workers = number_for(flag, 1U, 2U);
  if (flag == "tunnel") options.tunnel = number_for(flag, 1U, 128U);
  if (flag == "seconds") options.seconds = number_for(flag, 0.001, 3600.0);
  if (flag == "messages") options.messages = number_for<std::uint64_t>(flag, 1, 1'000'000'000'000);
  if (flag == "borrow") options.borrow = true;
  if (flag == "footprint") options.footprint = choice_for<Footprinted>(flag, {"messages", "nfs"});
  if (flag == "counts") options.counts = true;
  if (flag == "charges") options.charges = number_for<std::uint64_t>(flag, 1, 1'000'000);
  if (flag == "slot-size") options.slot_size = number_for(flag, 1U, 1U << 24);
  if (flag == "inline") options.inline_size = number_for(flag, 0U, 256U);
  if (flag == "data-path") options.path = choice_for<queues::DataPath>(flag, {"verbs", "mlx5"});
  if (flag == "loop") options.loop = choice_for<LoopKind>(flag, {"relay", "textbook", "bare"});
  if (flag == "lanes") options.lanes_together = choice_for<bool>(flag, {"apart", "together"});
  if (flag == "nvme") options.storage = storage_for(flag, Storage::Protocol::nvme);
  if (flag == "nfs") options.storage = storage_for(flag, Storage::Protocol::nfs);
  if (flag == "iser") options.storage = storage_for(flag, Storage::Protocol::iser);
  if (flag == "datagrams") options.datagrams = true;
  if (flag == "reads") options.tunnelled = Transfer::read;
  if (flag == "help") {
    fmt::print("{}", help);
    std::exit(0);
  }
}

}  // namespace

Options parse_options(int count, char** arguments) {
  constexpr std::array<option, 26> flags{{{"data-path", required_argument},
                                          {"loop", required_argument},
                                          {"lanes", required_argument},
                                          {"slot-size", required_argument},
                                          {"inline", required_argument},
                                          {"batch", required_argument},
                                          {"connections", required_argument},
                                          {"interleave", no_argument},
                                          {"idle", required_argument},
                                          {"size", required_argument},
                                          {"max-cqe", required_argument},
                                          {"workers", required_argument},
                                          {"nvme", required_argument},
                                          {"nfs", required_argument},
                                          {"iser", required_argument},
                                          {"datagrams", no_argument},
                                          {"reads", no_argument},
                                          {"tunnel", required_argument},
                                          {"seconds", required_argument},
                                          {"messages", required_argument},
                                          {"borrow", no_argument},
                                          {"footprint", required_argument},
                                          {"counts", no_argument},
                                          {"charges", required_argument},
                                          {"help", no_argument},
                                          {}}};
  Options options;
  int index = 0;
  for (int found = 0; (found = getopt_long(count, arguments, "", flags.data(), &index)) != -1;) {
    if (found != 0) refuse("cannot read the options");
    apply_flag(flags[static_cast<std::size_t>(index)].name, options);
  }
  if (optind != count) refuse(fmt::format("unexpected argument '{}'", arguments[optind]));
  if (options.connections == 0 && !options.footprint) refuse("--connections 0 needs --footprint");
  if (options.borrow && (options.tunnel || options.datagrams))
    refuse("--borrow is for messages and storage");
  if (options.storage && options.connections < options.workers) {
    refuse("storage needs a connection for each worker");
  }
  const bool is_direct = options.path == queues::DataPath::mlx5;
  if (options.loop == LoopKind::textbook && is_direct) refuse("--loop textbook uses verbs");
  if (options.loop != LoopKind::relay && (options.storage || options.tunnel || options.datagrams ||
                                          options.idle != 0 || options.workers != 1)) {
    refuse("a yardstick carries messages, on busy connections and one worker");
  }
  if (options.loop != LoopKind::relay && options.connections > 1 &&
      (options.loop != LoopKind::bare || !options.interleave)) {
    refuse("the yardstick for many connections is --loop bare --interleave");
  }
  if (options.charges && (options.loop != LoopKind::relay || options.workers != 1)) {
    refuse("--charges is for the relay, on one worker");
  }
  if (options.datagrams && (is_direct || options.size > 4096))
    refuse("--datagrams uses verbs, and takes a --size of up to 4096");
  if (options.tunnel && 128 % *options.tunnel != 0) refuse("--tunnel takes a power of two");
  if (options.size == 0) options.size = options.storage ? 4096 : 64;
  return options;
}

}  // namespace ibrelay::bench
