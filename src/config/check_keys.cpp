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
                   "The time between checks, and the longest that one may take"),
      field<Check>("rise", &Check::rise, number_between(1, 100),
                   "Passes in a row that bring it up"),
      field<Check>("fall", &Check::fall, number_between(1, 100),
                   "Failures in a row that take it down"),
  };
  return keys;
}

std::string objection_to_checks(const Route& route) {
  if (route.kind == nullptr || route.kind->has_health_check(route)) return {};
  return fmt::format("protocol {} has no health check; remove check", route.protocol);
}

Key<Backend> backend_check_key() {
  return {{.name = "check", .expected = std::string(check_form)},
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
           .help = "Check each backend's health this often",
           .placeholder = "INTERVAL",
           .expected = std::string(check_form),
           .may_be_map = true},
          [](const Node& node, Route& route, Problems& problems) {
            const Check check = read_check(node, problems);
            for (Backend& backend : route.backends) backend.check = backend.check.value_or(check);
          },
          // Each backend shows it.
          [](const Route& /*route*/) { return Node(); },
          objection_to_checks};
}

}  // namespace ibrelay::config
