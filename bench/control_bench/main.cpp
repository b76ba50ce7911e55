// Measures the shipped control plane. docs/scale.md gives the method.

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "benchmarks.hpp"

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  std::signal(SIGPIPE, SIG_IGN);
  if (arguments == std::vector<std::string>{"sockets"}) {
    ibrelay::bench::measure_sockets();
    return 0;
  }
  if (arguments.size() == 3) {
    const std::string& protocol = arguments[0];
    const std::size_t groups = std::strtoul(arguments[1].c_str(), nullptr, 10);
    const std::size_t connections = std::strtoul(arguments[2].c_str(), nullptr, 10);
    const bool fits = groups >= 1 && connections >= 1 && connections <= 20'000;
    if (fits && groups <= 1024 && (protocol == "messages" || protocol == "nfs")) {
      ibrelay::bench::measure_operations(protocol, groups, connections);
      return 0;
    }
    if (fits && groups <= 100 && protocol == "tunnel") {
      ibrelay::bench::measure_tunnel(groups, connections);
      return 0;
    }
  }
  fmt::print(stderr,
             "usage: control_bench messages|nfs ROUTES CONNECTIONS (up to 1024 and 20000)\n"
             "       control_bench tunnel PROCESSES PAIRS (up to 100 a side and 20000)\n"
             "       control_bench sockets\n");
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "control_bench: %s\n", error.what());
  return 1;
}
