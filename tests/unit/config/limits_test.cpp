#include <fmt/format.h>

#include "config/node.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

/// NVMe routes print the most keys, and these addresses are as long as numeric ones get.
std::string wide_routes(int routes, int backends) {
  const std::string host = "[2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff]";
  std::string yaml = "routes:\n";
  for (int route = 0; route < routes; ++route) {
    yaml += fmt::format("- {{protocol: nvme-of, allow: '::/0', listen: '{}:{}', to: [", host,
                        10'000 + route);
    for (int backend = 0; backend < backends; ++backend) {
      yaml += fmt::format("'{}:{}', ", host, 20'000 + backend);
    }
    yaml += "]}\n";
  }
  return yaml;
}

std::size_t keys_and_values_in(const Node& node) {
  std::size_t count = node.key.empty() ? 1 : 2;
  for (const Node& child : node.children) count += keys_and_values_in(child);
  return count;
}

TEST_CASE("the printed form of the most routes reads back") {
  CHECK_THAT(refusal(wide_routes(1025, 1)), ContainsSubstring("1024"));
  const std::string printed = to_yaml(accepted(wide_routes(1024, 1)));
  CHECK(accepted(printed).routes.size() == 1024);
}

TEST_CASE("the limits have room for the most routes, each with the most backends") {
  CHECK_THAT(refusal(wide_routes(1, 65)), ContainsSubstring("64"));
  const std::string printed = to_yaml(accepted(wide_routes(1, 64)));
  Problems problems;
  CHECK(1024 * printed.size() <= max_file_size);
  CHECK(1024 * keys_and_values_in(parse_yaml(printed, {}, problems)) <= max_nodes);
}

}  // namespace
}  // namespace ibrelay::config::testing
