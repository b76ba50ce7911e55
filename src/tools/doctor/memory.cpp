#include <fmt/format.h>

#include "base/os/sysfs.hpp"
#include "config/units.hpp"
#include "kinds/messages/settings.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {
namespace {

constexpr std::uint64_t usual_mappings = 65530;

void check_memlock(const os::Host& host, Report& report) {
  if (!host.memlock) {
    report.ok("memlock", "no limit applies to this user");
    return;
  }
  // A connection has buffers for two directions, and each is registered on two devices.
  const config::Route usual;
  const std::uint64_t per_connection =
      std::uint64_t{4} * usual.window * kinds::messages::Settings().max_message_size;
  const std::uint64_t fit = *host.memlock / per_connection;
  const std::string text = fmt::format(
      "{} for this user, which holds at most {} connections of the default size when busy, at {} "
      "each",
      config::format_size(*host.memlock), fit, config::format_size(per_connection));
  if (*host.memlock >= host.memory) {
    report.ok("memlock", text);
    return;
  }
  report.warning("memlock", text,
                 "sudo prlimit --memlock=unlimited --pid $$  # for this shell; "
                 "under systemd, LimitMEMLOCK=infinity");
}

void check_huge_pages(const Machine& machine, Report& report) {
  const auto folder = machine.root / "sys/kernel/mm";
  const auto spare =
      os::read_number(folder / "hugepages/hugepages-2048kB/free_hugepages").value_or(0);
  const std::string transparent = os::read_line(folder / "transparent_hugepage/enabled");
  const bool on_request = !transparent.empty() && transparent.find("[never]") == std::string::npos;
  const std::string text = fmt::format("transparent ones are {}, and {} reserved ones are free",
                                       on_request ? "on" : "off", spare);
  if (on_request || spare > 0) {
    report.ok("huge pages", text);
    return;
  }
  report.warning("huge pages", text + "; small pages register more slowly",
                 transparent.empty()
                     ? "sudo sysctl -w vm.nr_hugepages=1024"
                     : "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled");
}

void check_mappings(const os::Host& host, Report& report) {
  if (host.mappings >= usual_mappings) {
    report.ok("vm.max_map_count", std::to_string(host.mappings));
    return;
  }
  report.warning("vm.max_map_count",
                 fmt::format("{} is below the usual {}, and each connection takes several mappings",
                             host.mappings, usual_mappings),
                 "sudo sysctl -w vm.max_map_count=1048576");
}

}  // namespace

void check_memory(const Machine& machine, Report& report) {
  check_memlock(machine.host, report);
  check_huge_pages(machine, report);
  check_mappings(machine.host, report);
}

}  // namespace ibrelay::doctor
