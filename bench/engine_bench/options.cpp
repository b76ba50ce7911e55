#include "engine_bench/options.hpp"

#include <fmt/core.h>
#include <getopt.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "datapath/requests.hpp"

namespace ibrelay::bench {
namespace {

constexpr std::string_view help = R"(Usage: engine_bench [OPTION]...

Runs the relay's workers over a null device, with traffic both ways, and prints their rate. That
is software overhead, the device's included, and no wire rate. A receive and its send count as one
message. It fails unless the relay's counts and the device's agree.

  --batch N          messages that arrive together (32)
  --connections N    busy connections, which take turns to bring a batch (1)
  --interleave       make each batch of one message from each of several connections
  --idle N           further connections that stay silent (0)
  --size BYTES       of each message (64), or of each NVMe transfer (4096)
  --max-cqe N        the device's limit on a completion queue (4194303)
  --workers 1|2      one for both ports, or one for each (1)
  --nvme read|write  NVMe commands, staged by the nvme-of adapter, instead of messages
  --tunnel N         a tunnel's writes instead of messages, one in N of them signalled
  --seconds S        how long to run (1)
  --messages N       instead, stop soon after N, using no threads; for callgrind
  --counts           also print the messages, doorbells and completions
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

void apply_flag(std::string_view flag, Options& options) {
  constexpr std::uint32_t most_connections = 100'000;
  if (flag == "batch") options.batch = number_for<std::uint32_t>(flag, 1, datapath::batch_size);
  if (flag == "connections") options.connections = number_for(flag, 1U, most_connections);
  if (flag == "interleave") options.interleave = true;
  if (flag == "idle") options.idle = number_for(flag, 0U, most_connections);
  if (flag == "size") options.size = number_for(flag, 1U, 1U << 24);
  if (flag == "max-cqe") options.max_cqe = number_for(flag, 255, 1 << 24);
  if (flag == "workers") options.workers = number_for(flag, 1U, 2U);
  if (flag == "tunnel") options.tunnel = number_for(flag, 1U, 128U);
  if (flag == "seconds") options.seconds = number_for(flag, 0.001, 3600.0);
  if (flag == "messages") options.messages = number_for<std::uint64_t>(flag, 1, 1'000'000'000'000);
  if (flag == "counts") options.counts = true;
  if (flag == "nvme") {
    const std::string_view command = optarg;
    if (command != "read" && command != "write") refuse("--nvme takes read or write");
    options.nvme = command == "read" ? NvmeCommand::read : NvmeCommand::write;
  }
  if (flag == "help") {
    fmt::print("{}", help);
    std::exit(0);
  }
}

}  // namespace

Options parse_options(int count, char** arguments) {
  constexpr std::array<option, 14> flags{{{"batch", required_argument},
                                          {"connections", required_argument},
                                          {"interleave", no_argument},
                                          {"idle", required_argument},
                                          {"size", required_argument},
                                          {"max-cqe", required_argument},
                                          {"workers", required_argument},
                                          {"nvme", required_argument},
                                          {"tunnel", required_argument},
                                          {"seconds", required_argument},
                                          {"messages", required_argument},
                                          {"counts", no_argument},
                                          {"help", no_argument},
                                          {}}};
  Options options;
  int index = 0;
  for (int found = 0; (found = getopt_long(count, arguments, "", flags.data(), &index)) != -1;) {
    if (found != 0) refuse("cannot read the options");
    apply_flag(flags[static_cast<std::size_t>(index)].name, options);
  }
  if (optind != count) refuse(fmt::format("unexpected argument '{}'", arguments[optind]));
  if (options.nvme && options.workers != 1) refuse("--nvme runs on one worker");
  if (options.tunnel && options.size > 256) refuse("--tunnel takes a --size of up to 256");
  if (options.tunnel && 128 % *options.tunnel != 0) refuse("--tunnel takes a power of two");
  if (options.size == 0) options.size = options.nvme ? 4096 : 64;
  return options;
}

}  // namespace ibrelay::bench
