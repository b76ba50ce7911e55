// A client, a relay and a server on this host's own ports. They share one process, except in a
// soak.

#include "cli/bench_selftest.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <csignal>
#include <future>
#include <set>

#include "base/os/random.hpp"
#include "cm/manager.hpp"
#include "config/addresses.hpp"
#include "config/load.hpp"
#include "control/relay.hpp"
#include "tools/doctor/inventory.hpp"
#include "tools/load/report.hpp"
#include "tools/load/server.hpp"
#include "tools/soak/soak.hpp"

namespace ibrelay::cli {
namespace {

using namespace std::chrono_literals;
using queues::DataPath;

/// Spinning needs a CPU each for the client, the server and two workers, and some to spare.
constexpr std::size_t cpus_for_spinning = 6;
/// Shells add a signal's number to this, for the status of a program that the signal ended.
constexpr int exit_by_signal = 128;

struct Setup {
  Address relay;
  Address server;
  load::Sweep sweep;
};

/// Runs the server of `ibrelay bench serve` on a thread.
class BackgroundServer {
 public:
  explicit BackgroundServer(const Setup& setup)
      : log_({}, [](std::string_view /*line*/) {}),
        outcome_(std::async(std::launch::async, [this, &setup] {
          load::serve(setup.server, setup.sweep.resources, log_,
                      {.should_stop = [this] { return stopping_.load(); },
                       .on_listening = [this] { is_listening_ = true; }});
        })) {
    // If the server fails before it listens, get() rethrows the error.
    while (!is_listening_) {
      if (outcome_.wait_for(10ms) == std::future_status::ready) outcome_.get();
    }
  }
  BackgroundServer(const BackgroundServer&) = delete;
  ~BackgroundServer() { stopping_ = true; }

 private:
  std::atomic<bool> is_listening_ = false;
  std::atomic<bool> stopping_ = false;
  log::Log log_;
  std::future<void> outcome_;
};

config::Config relay_config(const Setup& setup, DataPath path) {
  config::Config config = config::load({.flags = {{"--listen", setup.relay.to_string()},
                                                  {"--to", setup.server.to_string()},
                                                  {"--log-level", "warning"}}});
  config.data_path = path;
  if (setup.sweep.resources.sleep) config.spin = 0s;
  return config;
}

/// Prints the figures of one data path. Returns whether all its traffic arrived intact.
bool measure_path(const Setup& setup, DataPath path) {
  using Phase = control::Relay::Phase;
  const config::Config config = relay_config(setup, path);
  const os::SteadyClock clock;
  log::Log log(config.log);
  cm::Manager manager(clock);
  control::Relay relay(config, {log, clock, manager, os::Host::probe()});
  const auto turn_while = [&](Phase phase) {
    for (os::TimePoint due = os::at_once; relay.phase() == phase; due = relay.turn(clock)) {
      os::sleep_until(due, relay.wake_fd());
    }
  };
  turn_while(Phase::starting);
  if (relay.failure()) throw std::runtime_error(*relay.failure());

  std::optional<os::Thread> control(std::in_place, relay, "control", std::nullopt);
  const load::Report report = load::run_sweep(setup.sweep, nullptr);
  control.reset();

  std::set<std::string> used;
  for (const control::WorkerStatus& worker : relay.status(/*with_connections=*/false).workers) {
    used.insert(fmt::format("{}:{} on {}", worker.device, worker.port, worker.data_path));
  }
  relay.stop();
  turn_while(Phase::stopping);
  fmt::print("\nWith data_path: {} ({})\n\n{}", name_of(path), fmt::join(used, ", "),
             load::to_tables(setup.sweep, report));
  if (!report.error.empty()) fmt::print("FAILED: {}\n", report.error);
  std::fflush(stdout);
  return report.error.empty();
}

std::vector<Address> read_addresses(const Arguments& arguments, const doctor::Machine& machine) {
  if (!arguments.has("--address")) return doctor::one_address_for_each_port(machine);
  std::vector<Address> addresses;
  for (const std::string& text : arguments.all("--address")) {
    const std::optional<Address> address = Address::from_numeric(text, 0);
    if (!address) throw UsageError("--address: give an IP address of this host, with no port");
    addresses.push_back(*address);
  }
  if (addresses.size() > 2) throw UsageError("give --address once or twice");
  return addresses;
}

/// Prints each card's verdict. Returns the cards on which the direct path can run.
std::set<std::string> report_self_tests(const doctor::Machine& machine,
                                        const std::set<std::string>& devices, bool& all_passed) {
  std::set<std::string> passed;
  for (const auto& [device, failure] : machine.self_tests) {
    if (!devices.contains(device)) continue;
    fmt::print("{}: the self-test of the direct data path {}\n", device,
               failure.empty() ? "passed" : "FAILED: " + failure);
    if (failure.empty()) passed.insert(device);
    all_passed &= failure.empty();
  }
  return passed;
}

int run_measurements(const Setup& setup, bool can_be_direct, bool passed) {
  const BackgroundServer server(setup);
  passed &= measure_path(setup, DataPath::verbs);
  if (can_be_direct) {
    passed &= measure_path(setup, DataPath::mlx5);
  } else {
    fmt::print("\nWith data_path: mlx5: not run, since no card here can use it\n");
  }
  fmt::print("\n{}\n", passed ? "Passed: every byte was checked." : "FAILED");
  return passed ? exit_success : exit_failure;
}

/// Returns the settings that come from flags, or nothing without --soak.
std::optional<soak::Settings> read_soak_flags(const Arguments& arguments) {
  const auto duration = arguments.duration("--soak", 1s, 30 * 24h);
  if (!duration) {
    for (const std::string flag : {"--seed", "--timeout"}) {
      if (arguments.has(flag)) throw UsageError(flag + " needs --soak");
    }
    return std::nullopt;
  }
  if (arguments.has("--duration")) throw UsageError("give --soak or --duration, not both");
  return soak::Settings{
      .duration = *duration,
      .timeout = arguments.duration("--timeout", 1s, 1h).value_or(30s),
      .seed =
          arguments.number("--seed", 0, UINT32_MAX).value_or(os::random_value<std::uint32_t>())};
}

void fit_to_host(soak::Settings& settings, const Setup& setup,
                 const std::set<std::string>& devices) {
  settings.relay = setup.relay;
  settings.server = setup.server;
  settings.sleep = setup.sweep.resources.sleep;
  settings.atomics = std::ranges::all_of(devices, [](const std::string& device) {
    return Context(device).query_device().atomic_cap != IBV_ATOMIC_NONE;
  });
  if (setup.relay.host() == setup.server.host()) {
    settings.no_tunnel_reason = "it needs two ports that each have an IP address";
  }
}

int run_soak(const soak::Settings& settings, bool cards_passed) {
  fmt::print("{}", soak::to_text(settings));
  std::fflush(stdout);
  soak::Report report = soak::run(settings, isatty(STDERR_FILENO) != 0 ? stderr : nullptr);
  if (!cards_passed && report.failure.empty()) {
    report.step = "because of a check before the soak";
    report.failure = "a card failed the self-test of the direct data path";
  }
  // Ctrl-C also ends a `tee` that reads the output, and the report must not be lost with it.
  std::signal(SIGPIPE, SIG_IGN);
  const std::string text = soak::to_text(report);
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    std::fputs(text.c_str(), stderr);
  }
  if (!report.failure.empty()) return exit_failure;
  return report.signal != 0 ? exit_by_signal + report.signal : exit_success;
}

int run_selftest(const Arguments& arguments) {
  std::optional<soak::Settings> soaking = read_soak_flags(arguments);
  const auto port = static_cast<std::uint16_t>(
      arguments.number("--port", 1, soaking ? 65532 : 65534).value_or(7490));
  const config::Duration duration = arguments.duration("--duration", 1ms, 1h).value_or(1s);
  const auto machine = doctor::Machine::probe();
  const std::vector<Address> addresses = read_addresses(arguments, machine);
  if (addresses.empty()) {
    throw std::runtime_error(
        "no active RDMA port has an IP address; ibrelay doctor says what to do");
  }
  Setup setup{addresses.front().with_port(port),
              addresses[addresses.size() > 1].with_port(static_cast<std::uint16_t>(port + 1))};
  setup.sweep = {
      .targets = {{load::Path::direct, setup.server}, {load::Path::relayed, setup.relay}},
      .duration = duration,
      .verify = true,
      .resources = {.sleep = machine.host.cpus.size() < cpus_for_spinning,
                    .memory_limit = machine.host.memory / 2}};
  const std::set<std::string> devices{doctor::device_at(setup.relay),
                                      doctor::device_at(setup.server)};

  fmt::print("{}", doctor::describe_software(machine));
  for (const std::string& device : devices)
    fmt::print("{}", doctor::describe_device(machine, device));
  fmt::print("client -> relay at {} -> server at {}; {} {} when idle\n", setup.relay.to_string(),
             setup.server.to_string(), soaking ? "the relay" : "each",
             setup.sweep.resources.sleep ? "sleeps" : "spins");
  bool passed = true;
  const std::set<std::string> direct_devices = report_self_tests(machine, devices, passed);
  if (!soaking) return run_measurements(setup, !direct_devices.empty(), passed);
  fit_to_host(*soaking, setup, devices);
  soaking->direct_devices = direct_devices;
  return run_soak(*soaking, passed);
}

}  // namespace

Command bench_selftest_command() {
  return {.name = "selftest",
          .summary = "Run a client, a relay and a server on this host's own ports, and report",
          .examples = {"ibrelay bench selftest > report.txt",
                       "ibrelay bench selftest --address 192.0.2.1 --address 198.51.100.1",
                       "ibrelay bench selftest --soak 1h > report.txt"},
          .options = {{.name = "--address",
                       .placeholder = "ADDRESS",
                       .help = "The relay's, and then the server's (those of the first two ports)",
                       .repeatable = true},
                      {"--port", "N", "The first of two ports, or of four in a soak (7490)"},
                      {"--duration", "TIME", "Length of each measurement (1s)"},
                      {"--soak", "TIME",
                       "Instead, check messages and a tunnel through reloads, upgrades and kills"},
                      {"--seed", "N", "Repeat the events and the data of an earlier soak (random)"},
                      {"--timeout", "TIME", "Fail a soak that waits this long for anything (30s)"}},
          .run = run_selftest};
}

}  // namespace ibrelay::cli
