#include "config/check_keys.hpp"

#include <fmt/core.h>

#include "config/route_kind.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view check_form =
    "true, off, an interval from 100ms to 1h, or a map of interval, rise and fall";

Syntax<std::optional<Duration>> interval_syntax() {
  return or_word("off", duration_between(100ms, 1h));
}

Check read_check(const Node& node, Problems& problems) {
  Check check;
  if (node.kind == Node::Kind::map) {
    read_map(node, check_keys(), check, problems);
    return check;
  }
  const std::string_view text = text_of(node, check_form);
  if (true_or_false().parse(text).value_or(false)) return check;
  const auto interval = interval_syntax().parse(text);
  if (!interval) reject_value(text, check_form);
  check.interval = *interval;
  return check;
}

}  // namespace

const Keys<Check>& check_keys() {
  static const Keys<Check> keys{
      field<Check>("interval", &Check::interval, interval_syntax(),
                   "The time between checks. A check that takes this long has failed"),
      field<Check>("rise", &Check::rise, number_between(1, 100),
                   "How many checks in a row must pass to bring a backend up"),
      field<Check>("fall", &Check::fall, number_between(1, 100),
                   "How many checks in a row must fail to take a backend down"),
  };
  return keys;
}

std::string why_not_checkable(const Route& route) {
  if (route.kind == nullptr || route.kind->has_health_check(route)) return {};
  return fmt::format("protocol {} has no health check; remove check", route.protocol);
}

Key<Backend> backend_check_key() {
  return {{.name = "check",
           .help = "How the relay checks the health of this backend",
           .expected = std::string(check_form),
           .map_keys = describe_map(check_keys()),
           .default_text = "the route's"},
          [](const Node& node, Backend& backend, Problems& problems) {
            backend.check = read_check(node, problems);
          },
          [](const Backend& backend) {
            if (!backend.check) return Node();
            const bool is_only_an_interval = *backend.check == Check{backend.check->interval};
            return is_only_an_interval
                       ? Node::scalar(interval_syntax().format(backend.check->interval))
                       : show_map(check_keys(), *backend.check);
          }};
}

Key<Route> route_check_key() {
  return {{.name = "check",
           .help = "How often the relay checks the health of each backend. `true` uses the default "
                   "interval",
           .placeholder = "INTERVAL",
           .expected = std::string(check_form),
           .map_keys = describe_map(check_keys()),
           .default_text = "`true` for `nvme-of` and `nfs`, and otherwise `off`"},
          [](const Node& node, Route& route, Problems& problems) {
            const Check check = read_check(node, problems);
            for (Backend& backend : route.backends) backend.check = backend.check.value_or(check);
          },
          // The value is copied to each backend, and printed there.
          [](const Route& /*route*/) { return Node(); },
          why_not_checkable};
}

}  // namespace ibrelay::config
