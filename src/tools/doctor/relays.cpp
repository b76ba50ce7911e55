#include <fmt/core.h>

#include "kinds/tunnel/library/process.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {

void check_relays(const host::Settings& settings, Report& report) {
  const os::SteadyClock clock;
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); };
  host::Process process(settings, {clock, pause, [](const std::string& /*message*/) {}});
  {
    const os::Thread thread(process, "links", std::nullopt);
    process.links.await_all();
  }
  for (const host::LinkPointer& link : process.links.usable(nullptr)) {
    const host::PortView& view = *link->view();
    const std::string name =
        view.is_virtual()
            ? fmt::format("LID {} of one virtual InfiniBand subnet", view.virtual_lid())
            : fmt::format("{}, GID index {}", view.ip_address.host(),
                          view.path.address.grh.sgid_index);
    report.ok("relay " + link->address().to_string(),
              fmt::format("answers through {}; programs there are {}", view.name(), name));
  }
  for (const auto& [relay, reason] : process.links.failures(nullptr)) {
    report.problem("relay " + relay.to_string(), reason,
                   "ibrelay status  # on the relay; its log names each host that it refuses");
  }
  if (const std::string why = process.links.explain_no_targets(); !why.empty()) {
    report.problem("relays", why, "ibrelay hosts --config FILE  # on the relay");
  }
}

}  // namespace ibrelay::doctor
