#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "base/os/host.hpp"
#include "cli/bench_selftest.hpp"
#include "config/addresses.hpp"
#include "config/problems.hpp"
#include "config/units.hpp"
#include "config/values.hpp"
#include "tools/load/report.hpp"
#include "tools/load/server.hpp"

namespace ibrelay::cli {
namespace {

constexpr std::uint64_t max_bench_connections = 10'000;
constexpr std::uint64_t max_bench_window = 16'384;
constexpr std::uint64_t max_bench_count = 1'000'000'000'000;

volatile std::sig_atomic_t bench_should_stop = 0;

/// Reads the flag's value with `parse`, which throws config::BadValue.
auto read_bench_flag(const Arguments& arguments, const std::string& flag, auto parse) {
  try {
    return parse(arguments.text(flag).value_or(""));
  } catch (const config::BadValue& error) {
    throw UsageError(fmt::format("{}: {}", flag, error.what()));
  }
}

Address bench_address(const Arguments& arguments, const std::string& flag) {
  const config::Endpoint endpoint = read_bench_flag(
      arguments, flag, [](const std::string& text) { return config::parse_endpoint(text, 0); });
  return endpoint.address ? *endpoint.address
                          : Address::resolve(endpoint.host, endpoint.port).front();
}

/// Returns the index of the flag's value among `words`.
std::size_t bench_choice(const Arguments& arguments, const std::string& flag,
                         const std::vector<std::string_view>& words) {
  return read_bench_flag(arguments, flag, [&](const std::string& text) {
    const auto syntax = config::word_among(words);
    if (const auto index = syntax.parse(text)) return *index;
    config::reject_value(text, syntax.expected);
  });
}

load::Resources bench_resources(const Arguments& arguments) {
  // The limit on open files is raised, because each connection takes three descriptors.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  load::Resources resources{.sleep = arguments.has("--sleep"),
                            .memory_limit = os::Host::probe().memory / 2};
  resources.window = static_cast<std::uint32_t>(
      arguments.number("--window", 1, max_bench_window).value_or(resources.window));
  return resources;
}

load::Sweep read_sweep(const Arguments& arguments) {
  using namespace std::chrono_literals;
  if (!arguments.has("--direct") && !arguments.has("--relayed")) {
    throw UsageError("give the server's address as --direct, a relay's as --relayed, or both");
  }
  if (arguments.has("--count") && arguments.has("--duration")) {
    throw UsageError("give --count or --duration, not both");
  }
  load::Sweep sweep{.verify = arguments.has("--verify"), .resources = bench_resources(arguments)};
  if (arguments.has("--sizes"))
    sweep.sizes = read_bench_flag(arguments, "--sizes", load::parse_sizes);
  if (arguments.has("--measure")) {
    const auto index = bench_choice(arguments, "--measure", {"throughput", "latency", "both"});
    if (index < sweep.quantities.size()) sweep.quantities = {static_cast<load::Quantity>(index)};
  }
  if (arguments.has("--direction")) {
    sweep.direction = static_cast<load::Direction>(
        bench_choice(arguments, "--direction", {"to-server", "to-client", "both"}));
  }
  sweep.connections = static_cast<std::uint32_t>(
      arguments.number("--connections", 1, max_bench_connections).value_or(sweep.connections));
  sweep.count = arguments.number("--count", 1, max_bench_count);
  sweep.duration = arguments.duration("--duration", 1ms, 24h).value_or(sweep.duration);
  sweep.timeout = std::chrono::ceil<std::chrono::milliseconds>(
      arguments.duration("--timeout", 1s, 1h).value_or(sweep.timeout));
  for (const load::Path path : {load::Path::direct, load::Path::relayed}) {
    const std::string flag = fmt::format("--{}", load::name_of(path));
    if (arguments.has(flag)) sweep.targets.push_back({path, bench_address(arguments, flag)});
  }
  if (sweep.memory() > sweep.resources.memory_limit) {
    throw UsageError(fmt::format(
        "the buffers would take {} MiB, over half of this machine's memory; use smaller --sizes, "
        "fewer --connections or a smaller --window",
        sweep.memory() >> 20));
  }
  return sweep;
}

int run_bench_client(const Arguments& arguments) {
  const load::Sweep sweep = read_sweep(arguments);
  const load::Report report = load::run_sweep(sweep, isatty(STDERR_FILENO) != 0 ? stderr : nullptr);
  fmt::print("{}", (arguments.has("--json") ? load::to_json : load::to_tables)(sweep, report));
  if (!report.error.empty()) throw std::runtime_error(report.error);
  return exit_success;
}

int run_bench_server(const Arguments& arguments) {
  const load::Resources resources = bench_resources(arguments);
  const Address address = bench_address(arguments, "--listen");
  for (const int number : {SIGINT, SIGTERM})
    std::signal(number, [](int) { bench_should_stop = 1; });
  log::Log log({.prefix = "bench"});
  load::serve(address, resources, log, {.should_stop = [] { return bench_should_stop != 0; }});
  log.info("stopped");
  return exit_success;
}

}  // namespace

Command bench_command() {
  const Option window{"--window", "N",
                      "Sends in flight and receives posted on each connection (64)"};
  const Option sleep{"--sleep", "", "Sleep when idle instead of spinning, where cores are few"};
  const Command serve{.name = "serve",
                      .summary = "Be the far end for ibrelay bench run, until stopped",
                      .examples = {"ibrelay bench serve --listen 198.51.100.2:7471"},
                      .options = {{.name = "--listen",
                                   .placeholder = "ADDR:PORT",
                                   .help = "Where to listen",
                                   .required = true},
                                  window,
                                  sleep},
                      .run = run_bench_server};
  const Command run{
      .name = "run",
      .summary = "Measure throughput and latency to ibrelay bench serve",
      .examples = {"ibrelay bench run --direct 198.51.100.2:7471 --relayed 192.0.2.1:7471",
                   "ibrelay bench run --relayed 192.0.2.1:7471 --sizes 64..64k --verify --json"},
      .options = {{"--direct", "ADDR:PORT", "The server's own address"},
                  {"--relayed", "ADDR:PORT", "A relay that leads to the server"},
                  {"--sizes", "LIST", "Message sizes; 64..1M doubles (64,4KiB,64KiB)"},
                  {"--measure", "WHAT", "throughput, latency or both (both)"},
                  {"--direction", "WAY", "Of throughput: to-server, to-client or both (to-server)"},
                  {"--connections", "N", "Connections at once (1)"},
                  {"--duration", "TIME", "Length of each measurement (2s)"},
                  {"--count", "N", "Messages on each connection, in place of --duration"},
                  {"--verify", "", "Check every byte, as well as order and size"},
                  window,
                  sleep,
                  {"--timeout", "TIME", "Give up after this long without progress (30s)"},
                  {"--json", "", "Print JSON instead of tables"}},
      .run = run_bench_client};
  return {.name = "bench",
          .summary = "Measure throughput and latency, directly or through a relay",
          .examples = {serve.examples.front(), run.examples.front()},
          .subcommands = {serve, run, bench_selftest_command()}};
}

}  // namespace ibrelay::cli
