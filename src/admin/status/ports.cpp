#include "admin/status/ports.hpp"

#include <algorithm>

#include "base/os/sysfs.hpp"
#include "config/text.hpp"

namespace ibrelay::admin {
namespace {

/// Returns the group that a counter belongs in, or null for neither. Every driver names its
/// counters differently, so they are classified by the words in their names.
std::map<std::string, std::uint64_t>* kind_of_counter(const std::string& name, PortHealth& port) {
  const std::string folded = config::lower_case(name);
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words,
                               [&](auto word) { return folded.find(word) != std::string::npos; });
  };
  if (mentions({"exceeded"})) return &port.errors;
  if (mentions({"rnr", "out_of_buffer", "cnp", "ecn", "xmit_wait"})) return &port.congestion;
  if (mentions(
          {"_err", "error", "discard", "drop", "downed", "out_of_seq", "duplicate", "retrans"})) {
    return &port.errors;
  }
  return nullptr;
}

}  // namespace

PortHealth read_port_health(const std::filesystem::path& folder) {
  // The file holds text such as "4: ACTIVE".
  const std::string state = os::read_line(folder / "state");
  PortHealth port{state.empty() ? "missing" : config::lower_case(state.substr(state.find(' ') + 1)),
                  os::read_line(folder / "rate")};
  for (const char* group : {"counters", "hw_counters"}) {
    std::error_code gone;
    for (std::filesystem::directory_iterator file(folder / group, gone), end; file != end;
         file.increment(gone)) {
      const std::string name = file->path().filename();
      auto* const kind = kind_of_counter(name, port);
      if (kind == nullptr) continue;
      if (const auto value = os::read_number(file->path())) (*kind)[name] = *value;
    }
  }
  return port;
}

}  // namespace ibrelay::admin
