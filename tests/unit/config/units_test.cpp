#include "config/units.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

std::optional<std::uint64_t> bandwidth_in(const std::string& text) {
  return accepted(route_with({"max_bandwidth: " + text})).routes[0].rate_limits.max_bandwidth;
}

TEST_CASE("a bandwidth in bits is in powers of 1000") {
  const std::string text =
      GENERATE("10Gbit", "10gbit", "10 GBit", "10Gbits", "10 Gbit/s", "10000Mbit", "0.01Tbit",
               "10_000_000kbit", "10000000000bit", "10Gb/s", "10.0 Gb/s", "10 Gb/sec", "10Gbps",
               "10000 Mb/s", "10000000 kb/s");
  CAPTURE(text);
  CHECK(bandwidth_in(text) == 1'250'000'000);
}

TEST_CASE("a bandwidth in bytes is in powers of 1024") {
  const std::string text = GENERATE("1048576", "0x100000", "1MiB", "1mib", "1Mi", "1MB", "1 MB/s",
                                    "1MBps", "1MiB/s", "1024kB", "1048576B", "1048576 bytes/s");
  CAPTURE(text);
  CHECK(bandwidth_in(text) == 1 << 20);
}

TEST_CASE("a bandwidth that could be bytes or bits is refused with both spellings") {
  const std::string text = GENERATE("100Mb", "100mb", "100 Mb", "100M", "100m", "100Mib", "100mb/s",
                                    "100mbps", "100M/s");
  CHECK(refusal(route_with({"max_bandwidth_per_client: " + text})) ==
        "relay.yaml:4: max_bandwidth_per_client: \"" + text +
            "\" could be bytes or bits; write 100MiB for bytes, or 100Mbit for bits");
}

TEST_CASE("what is no bandwidth is refused with an example") {
  const std::string text = GENERATE("Gbit", "Mb", "1,5Gbit", "-1Gbit", "10Gbit/h", "10GBPS",
                                    "8191bit", "9Tbit", "99999999999999999999Gbit");
  CHECK_THAT(refusal(route_with({"max_bandwidth: " + text})),
             ContainsSubstring("from 1KiB to 1TiB a second, such as 500MiB or 10Gbit"));
}

TEST_CASE("a size is in bytes, whatever its letter case") {
  CHECK(accepted("memory_limit: 100Mb\n" + route_with({})).memory_limit == 100 << 20);
  CHECK(parse_size("64Kib") == 64 << 10);
  CHECK(parse_size("4gb") == 4ULL << 30);
}

TEST_CASE("a bandwidth is printed as it was most likely written") {
  const std::string text =
      GENERATE("10Gbit", "400Gbit", "2500Mbit", "3950kbit", "500MiB", "1TiB", "1025B");
  CHECK(format_bandwidth(parse_bandwidth(text).value_or(0)) == text);
}

}  // namespace
}  // namespace ibrelay::config::testing
