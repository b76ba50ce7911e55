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
            ? fmt::format("LID {} of one virtual InfiniBand subnet",
                          wire::lid_in(view.link_info.name))
            : fmt::format("{}, GID index {}", wire::address_of(view.link_info.name, 0).host(),
                          view.path.address.grh.sgid_index);
    report.ok("relay " + link->address().to_string(),
              fmt::format("answers through {}:{}; programs there are {}", view.device,
                          view.path.address.port_num, name));
  }
  for (std::size_t index = 0; index < settings.relays.size(); ++index) {
    const std::string failure = process.links.failure_of(index);
    if (failure.empty()) continue;
    report.problem("relay " + settings.relays[index].to_string(), failure,
                   "ibrelay status  # on the relay; its log names each host that it refuses");
  }
}

}  // namespace ibrelay::doctor
