#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {

void check_data_path(const Machine& machine, const config::Config& config, Report& report) {
  const bool is_wanted = config.data_path == queues::DataPath::mlx5;
  for (const auto& [device, failure] : machine.self_tests) {
    if (!failure.empty()) {
      report.add(is_wanted ? Verdict::warning : Verdict::ok, device,
                 "will use verbs, since the direct data path failed: " + failure,
                 is_wanted ? "ibrelay bench selftest  # and please report what it prints" : "");
    } else {
      report.ok(device,
                std::string("passed the self-test of the direct data path") +
                    (is_wanted ? "" : ", which costs less CPU; set data_path: mlx5 to use it"));
    }
  }
  if (is_wanted && machine.self_tests.empty()) {
    report.warning("data_path", "is mlx5, but no card here is a ConnectX, so all will use verbs",
                   "ibrelay check --data-path verbs  # and remove the setting");
  }
}

}  // namespace ibrelay::doctor
