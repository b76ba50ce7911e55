#include <fmt/format.h>

#include "cli/command.hpp"
#include "cli/host_settings.hpp"
#include "cli/settings.hpp"
#include "config/load.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::cli {
namespace {

int run_doctor(const Arguments& arguments) {
  // On a host, --key-file names the host's key, so it does not mean that a route was given.
  const bool gives_route =
      arguments.has("--config") || arguments.has("--listen") || arguments.has("--between");
  const bool is_host = arguments.has("--relay") || arguments.has("--hosts") ||
                       (!gives_route && has_hosts_file(arguments));
  const bool has_routes = is_host ? arguments.has("--config") : has_settings(arguments);
  const config::Config config =
      has_routes ? config::load(read_source(arguments)) : config::Config();
  const auto tunnel = is_host ? std::optional(HostVariables::find(arguments).read()) : std::nullopt;

  const auto machine = doctor::Machine::probe();
  doctor::Report report;
  doctor::check_devices(machine, report);
  doctor::check_ports(machine, report);
  doctor::check_subnet_managers(report);
  doctor::check_data_path(machine, config, report);
  doctor::check_memory(machine, report);
  doctor::check_sources(machine, config, report);
  doctor::check_routes(machine, config, report);
  if (tunnel) doctor::check_relays(*tunnel, report);
  fmt::print("{}", report.to_string());
  return report.count(doctor::Verdict::problem) == 0 ? exit_success : exit_failure;
}

}  // namespace

Command doctor_command() {
  std::vector<Option> options = settings_options();
  options.front().help = "Also try this file's addresses, and check its backends' health";
  options.push_back(relay_option("Also ask whether this tunnel relay would serve this host"));
  options.push_back(hosts_option());
  return {.name = "doctor",
          .summary = "Examine this machine's RDMA set-up, and say how to fix what is wrong",
          .examples = {"ibrelay doctor", "ibrelay doctor --config relay.yaml",
                       "ibrelay doctor --listen 192.0.2.1:7471 --to 198.51.100.2:7471",
                       "ibrelay doctor --relay 192.0.2.1 --key-file job.key"},
          .options = options,
          .run = run_doctor};
}

}  // namespace ibrelay::cli
