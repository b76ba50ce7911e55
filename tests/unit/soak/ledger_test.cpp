#include "tools/soak/ledger.hpp"

#include "support/catch.hpp"
#include "tools/soak/report.hpp"

namespace ibrelay::soak {
namespace {

using namespace std::chrono_literals;
using State = load::Outcome::State;

struct OneConnection {
  OneConnection() { ledger.add(id, route, DataPath::mlx5); }

  void report(End end, State state, std::uint64_t confirmed = 0, std::uint64_t messages = 0) {
    ledger.record(route, end, {id, state, {.confirmed = confirmed, .messages = messages}, "why"});
  }
  [[nodiscard]] Totals totals() const { return ledger.totals().at({DataPath::mlx5, route}); }

  Ledger ledger;
  Ledger::Id id = 0xabc;
  Route route = GENERATE(Route::messages, Route::tunnel);
  End one = GENERATE(End::client, End::server);
  End other = one == End::client ? End::server : End::client;
};

TEST_CASE_METHOD(OneConnection, "a connection is counted once, while it runs and after its end") {
  report(one, State::running, 5, 4);
  CHECK(totals().counts.messages == 4);
  report(one, State::complete, 7, 9);
  CHECK(ledger.is_open(id));
  report(other, State::complete, 9, 7);
  CHECK_FALSE(ledger.is_open(id));
  CHECK(totals().counts.messages == 16);
  CHECK(totals().completed == 1);
  CHECK(totals().cut + totals().lost == 0);
}

TEST_CASE_METHOD(OneConnection, "only a killed engine excuses a broken connection") {
  SECTION("no kill") {}
  SECTION("opened after the replacement") {
    ledger.on_engine_killed();
    ledger.on_engine_replaced();
    ledger.add(++id, route, DataPath::mlx5);
  }
  report(one, State::broken, 1);
  // A kill that comes later is no excuse.
  ledger.on_engine_killed();
  CHECK_THROWS_WITH(report(other, State::broken), ContainsSubstring("no engine was killed: why"));
}

TEST_CASE_METHOD(OneConnection, "a fault is reported in place of the break that it caused") {
  report(one, State::broken, 1);
  CHECK_THROWS_WITH(report(other, State::failed), ContainsSubstring("found a fault: why"));
}

TEST_CASE_METHOD(OneConnection, "a connect during the replacement may fail, unseen by the server") {
  ledger.on_engine_killed();
  ledger.add(++id, route, DataPath::mlx5);
  ledger.on_engine_replaced();
  report(End::client, State::broken);
  CHECK_FALSE(ledger.is_open(id));
  report(End::server, State::broken);
  CHECK(totals().cut == 1);
}

TEST_CASE_METHOD(OneConnection, "a kill excuses no wrong data") {
  ledger.on_engine_killed();
  CHECK_THROWS_WITH(report(one, State::failed), ContainsSubstring("0000000000000abc"));
}

TEST_CASE_METHOD(OneConnection, "a kill may lose a window of messages, and nothing in a tunnel") {
  const std::uint64_t allowed = route == Route::messages ? 64 : 0;
  ledger.on_engine_killed();
  ledger.on_engine_replaced();
  // More may arrive than completed, but that makes up for no loss in the other direction.
  report(one, State::broken, 100 + allowed, 50);
  REQUIRE(ledger.is_open(id));
  SECTION("as much") {
    report(other, State::broken, 40, 100);
    CHECK(totals().cut == 1);
    CHECK(totals().lost == allowed);
  }
  SECTION("one more") {
    CHECK_THROWS_WITH(report(other, State::broken, 40, 99), ContainsSubstring("and 99 arrived"));
  }
}

TEST_CASE_METHOD(OneConnection, "movement is more than each end had queued at the mark") {
  report(one, State::running, 0, 10);
  ledger.mark();
  for (const End end : {one, other}) report(end, State::running, 0, 1000);
  CHECK_FALSE(ledger.has_moved(id));
  report(one, State::running, 0, 2000);
  report(other, State::running, 0, 1000 + peer_window);
  CHECK_FALSE(ledger.has_moved(id));
  report(other, State::running, 0, 1001 + peer_window);
  CHECK(ledger.has_moved(id));
}

TEST_CASE("a report has the counts, and ends with its verdict") {
  Report report{
      .elapsed = 75s,
      .events = {{DataPath::verbs, {3, 2, 1, 250ms, {"mlx5_0:1 on verbs"}}}},
      .totals = {{{DataPath::verbs, Route::messages}, {8, 2, 5, {.messages = 90, .bytes = 2048}}},
                 {{DataPath::verbs, Route::tunnel}, {4, 3, 0, {0, 70, 33, 32, 31, 512}}}},
      .step = "on verbs, after event 6",
      .log = {"a line"}};
  CHECK(to_text(report) == R"(
DATA PATH  RELOADS  UPGRADES  KILLS  SLOWEST RECOVERY  WORKERS
verbs            3         2      1            250 ms  mlx5_0:1 on verbs

DATA PATH  ROUTE     CONNECTIONS  CUT  LOST  MESSAGES  WRITES  READS  ATOMICS  CHECKED
verbs      messages           10    2     5        90       -      -        -  2.0 KiB
verbs      tunnel              7    3     0        70      33     32       31    512 B

Passed after 1m15s: every byte was checked, and no event cost more than it may.
)");
  report.stalls = 4;
  CHECK_THAT(to_text(report), ContainsSubstring("not responding\": 4\nPassed"));
  report.signal = 2;
  CHECK_THAT(to_text(report),
             EndsWith("Interrupted after 1m15s, on verbs, after event 6. Nothing had failed.\n"));
  report.failure = "why";
  CHECK_THAT(to_text(report),
             EndsWith("  a line\n\nFAILED after 1m15s, on verbs, after event 6:\n  why\n"));
}

TEST_CASE("the settings say what cannot run") {
  CHECK_THAT(to_text(Settings{.direct_devices = {"mlx5_0"}}), !ContainsSubstring("not run"));
  CHECK_THAT(to_text(Settings{.atomics = false}),
             ContainsSubstring("atomics: not run") && ContainsSubstring("mlx5: not run"));
  CHECK_THAT(to_text(Settings{.no_tunnel_reason = "why"}),
             ContainsSubstring("tunnel: not run, since why"));
}

}  // namespace
}  // namespace ibrelay::soak
