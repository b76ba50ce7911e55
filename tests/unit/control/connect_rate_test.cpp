#include "control/routing/connect_rate.hpp"
#include "support/catch.hpp"

namespace ibrelay::control {
namespace {

using namespace std::chrono_literals;

/// A rate limit, and a client that tries to connect every millisecond.
struct BusyClient {
  /// Returns how many of its connects are admitted in each second, on average.
  double run_for(std::chrono::seconds length) {
    double admitted = 0;
    for (const os::TimePoint end = now + length; now < end; now += 1ms) {
      if (take("198.18.1.1")) ++admitted;
    }
    return admitted / static_cast<double>(length.count());
  }
  bool take(const std::string& host) {
    return rate.take(Address::from_numeric(host, 0).value_or(Address()), per_second, now);
  }

  std::uint32_t per_second;
  ConnectRate rate{};
  os::TimePoint now{1h};
};

bool is_about(double actual, double expected) { return std::abs(actual - expected) <= 0.1; }

TEST_CASE("a lone client has the whole connect rate") {
  BusyClient busy{GENERATE(1U, 2U, 10U, 200U)};
  // The first second also has the burst.
  CHECK(busy.run_for(1s) >= busy.per_second);
  CHECK(is_about(busy.run_for(60s), busy.per_second));
}

TEST_CASE("a client has half the connect rate while another wants some, and then all of it again") {
  BusyClient busy{GENERATE(2U, 10U, 200U)};
  busy.run_for(5s);
  busy.take("198.18.1.1");
  REQUIRE_FALSE(busy.take("198.18.1.2"));
  busy.run_for(5s);
  for (int round = 0; round < 4; ++round) {
    CHECK(busy.take("198.18.1.2"));
    CHECK(is_about(busy.run_for(10s), busy.per_second / 2.0));
  }
  // Contention ends 15 s after the other client's last connect.
  busy.run_for(10s);
  CHECK(is_about(busy.run_for(60s), busy.per_second));
}

}  // namespace
}  // namespace ibrelay::control
