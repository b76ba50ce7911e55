// A client, a relay and a server in one process, on this host's own ports.

#include "cli/bench_selftest.hpp"

#include <fmt/format.h>

#include <future>
#include <set>

#include "cm/manager.hpp"
#include "config/addresses.hpp"
#include "config/load.hpp"
#include "control/relay.hpp"
#include "tools/doctor/inventory.hpp"
#include "tools/load/report.hpp"
#include "tools/load/server.hpp"

namespace ibrelay::cli {
namespace {

using namespace std::chrono_literals;
using queues::DataPath;

/// Spinning needs a CPU each for the client, the server and two workers, and some to spare.
constexpr std::size_t cpus_for_spinning = 6;

struct Setup {
  Address relay;
  Address server;
  load::Sweep sweep;
};

/// Runs the server of `ibrelay bench serve` on a thread.
class BackgroundServer {
 public:
  explicit BackgroundServer(const Setup& setup)
      : log_({}, [this](std::string_view /*line*/) { has_logged_ = true; }),
        outcome_(std::async(std::launch::async, [this, &setup] {
          load::serve(setup.server, setup.sweep.resources, log_,
                      [this] { return stopping_.load(); });
        })) {
    // The server's first log line means that it is listening. If it fails before that, get()
    // rethrows the error.
    while (!has_logged_) {
      if (outcome_.wait_for(10ms) == std::future_status::ready) outcome_.get();
    }
  }
  BackgroundServer(const BackgroundServer&) = delete;
  ~BackgroundServer() { stopping_ = true; }

 private:
  std::atomic<bool> has_logged_ = false;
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

/// Prints each card's verdict. Returns whether the direct path can run on any of them.
bool report_self_tests(const doctor::Machine& machine, const std::set<std::string>& devices,
                       bool& all_passed) {
  bool any_passed = false;
  for (const auto& [device, failure] : machine.self_tests) {
    if (!devices.contains(device)) continue;
    fmt::print("{}: the self-test of the direct data path {}\n", device,
               failure.empty() ? "passed" : "FAILED: " + failure);
    any_passed |= failure.empty();
    all_passed &= failure.empty();
  }
  return any_passed;
}

int run_selftest(const Arguments& arguments) {
  const auto port = static_cast<std::uint16_t>(arguments.number("--port", 1, 65534).value_or(7490));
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
  fmt::print("client -> relay at {} -> server at {}; each {} when idle\n", setup.relay.to_string(),
             setup.server.to_string(), setup.sweep.resources.sleep ? "sleeps" : "spins");
  bool passed = true;
  const bool can_be_direct = report_self_tests(machine, devices, passed);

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

}  // namespace

Command bench_selftest_command() {
  return {.name = "selftest",
          .summary = "Run a client, a relay and a server on this host's own ports, and report",
          .examples = {"ibrelay bench selftest > report.txt",
                       "ibrelay bench selftest --address 192.0.2.1 --address 198.51.100.1"},
          .options = {{.name = "--address",
                       .placeholder = "ADDRESS",
                       .help = "The relay's, and then the server's (those of the first two ports)",
                       .repeatable = true},
                      {"--port", "N", "The relay's port; the server takes the next (7490)"},
                      {"--duration", "TIME", "Length of each measurement (1s)"}},
          .run = run_selftest};
}

}  // namespace ibrelay::cli
