// Any bytes give either a list of problems or a Config, whose printed form reads back the same.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "config/load.hpp"
#include "config/node.hpp"

namespace {

using namespace ibrelay::config;

void require(bool holds) {
  if (!holds) std::abort();
}

/// Each line names the file, and nothing in it can steer a terminal.
void check_message(std::string_view message) {
  require(message.starts_with("fuzz.yaml:"));
  require(
      std::ranges::none_of(message, [](unsigned char code) { return code < ' ' && code != '\n'; }));
}

std::optional<Config> try_parse(std::string_view yaml) {
  try {
    return parse(yaml, "fuzz.yaml");
  } catch (const Invalid& error) {
    check_message(error.what());
    return std::nullopt;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto config = try_parse({reinterpret_cast<const char*>(data), size});
  if (!config) return 0;
  const std::string printed = to_yaml(*config);
  // Aliases can make the printed form too large to read.
  if (printed.size() < max_nodes * 2) require(to_yaml(parse(printed, "printed.yaml")) == printed);
  return 0;
}
