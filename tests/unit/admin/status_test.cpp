#include <fstream>
#include <future>
#include <set>
#include <sstream>
#include <thread>

#include "admin/server/endpoints.hpp"
#include "admin/status/merge.hpp"
#include "admin/views/metrics.hpp"
#include "admin/views/status_text.hpp"
#include "admin/views/table.hpp"
#include "sample_status.hpp"
#include "support/catch.hpp"

namespace ibrelay::admin {
namespace {

using samples::as_served;
using samples::status_after;

std::string text_after_a_second(const control::Status& now, std::size_t max_connections = 20) {
  const Json before = to_status_json(status_after(1), true);
  return to_status_text(as_served(to_status_json(now, true), before), before, max_connections);
}

Json as_older_engine(const control::Status& status) {
  Json older = to_status_json(status, true);
  older["engines"][0].update({{"pid", 1}, {"state", "retiring"}});
  older["workers"][0]["engine"] = 1;
  for (Json& client : older["clients"]) client["engine"] = 1;
  return older;
}

std::string monitoring_manual() {
  std::ostringstream text;
  text << std::ifstream(IBRELAY_SOURCE_DIR "/docs/monitoring.md").rdbuf();
  return text.str();
}

void collect_keys(const Json& part, std::vector<std::string>& keys) {
  for (const auto& [key, value] : part.items()) {
    if (part.is_object()) keys.push_back(key);
    if (value.is_structured()) collect_keys(value, keys);
  }
}

TEST_CASE("the text gives rates between two samples") {
  const std::string text = text_after_a_second(status_after(3));
  CHECK_THAT(text, ContainsSubstring("ready, up 3s; memory 1.0 GiB free of 1.0 GiB\n"));
  CHECK_THAT(text, ContainsSubstring("client  1.0 Mb/s   1.0k      3000          1/64         60"));
  CHECK_THAT(text, ContainsSubstring("denied 5") && ContainsSubstring("192.0.2.2:40000") &&
                       ContainsSubstring("current"));
  CHECK_THAT(text, !ContainsSubstring("  SERVER\n") && !ContainsSubstring("  CLIENT\n"));
}

TEST_CASE("the text says which storage client is busy, and where its time goes") {
  const auto sample = [](std::uint64_t seconds) {
    return as_served(to_status_json(samples::with_storage(status_after(seconds)), true));
  };
  const std::string text = to_storage_status_text(sample(3), sample(1), 20);
  CHECK_THAT(text, ContainsSubstring("100  400 KiB      0 B       2     3.0 ms    0 us     0 us"));
  CHECK_THAT(text, ContainsSubstring("3.0 s at server  nqn.2014-08.org.example:disk"));
  CHECK_THAT(to_status_text(sample(3), sample(1), 20),
             ContainsSubstring("  SERVER\n") && ContainsSubstring("0 of 7"));
}

TEST_CASE("two engines' commands add up, and the oldest is the older") {
  const Json whole = merge_status({to_status_json(samples::with_storage(status_after(1)), true),
                                   as_older_engine(samples::with_storage(status_after(3)))});
  CHECK(whole.at("storage_clients").size() == 2);
  const std::string metrics = to_metrics(whole);
  for (const char* line : {R"(ibrelay_commands_total{route="disks",kind="read"} 400)",
                           R"(ibrelay_commands_outstanding{route="disks"} 2)",
                           R"(ibrelay_oldest_command_seconds{route="disks"} 3.0)",
                           R"(_bucket{route="disks",part="server",le="0.002048"} 0)",
                           R"(_bucket{route="disks",part="server",le="0.004096"} 400)",
                           R"(_bucket{route="disks",part="server",le="+Inf"} 400)",
                           R"(ibrelay_command_seconds_sum{route="disks",part="server"} 1.2)"}) {
    CHECK_THAT(metrics, ContainsSubstring(line + std::string("\n")));
  }
  const Json left = final_counters(whole, nullptr).at("routes").at(0).at("commands");
  CHECK(left.at("outstanding") == 0);
  CHECK(left.at("oldest").at("seconds") == 0);
}

TEST_CASE("clients are ranked, filtered and summed") {
  const auto text = [](const Ranking& ranking) {
    return ranking_text(to_status_json(status_after(3), false),
                        to_status_json(status_after(1), false), {&ranking, 1});
  };
  CHECK(text({}) == R"(
CLIENT      CONNECTIONS  FROM CLIENT  TO CLIENT  MSG/S  ROUTES
192.0.2.2             1     1.0 Mb/s      0 b/s   1.0k  disks
192.0.2.20            3        0 b/s   2.0 kb/s      2  disks
)");
  CHECK_THAT(text({.order = Ranking::Order::connections, .max_rows = 1}),
             ContainsSubstring("192.0.2.20") && ContainsSubstring("and 1 more"));
  CHECK_THAT(text({.filter = "192.0.2.2"}),
             ContainsSubstring("1.0 Mb/s") && !ContainsSubstring("192.0.2.20"));
  CHECK_THAT(text({.filter = "192.0.2.16/28"}),
             ContainsSubstring("192.0.2.20") && !ContainsSubstring("Mb/s"));
  CHECK(text({.filter = "tapes"}).empty());
  CHECK_THAT(text({.subject = Ranking::Subject::backend, .filter = "dis"}),
             ContainsSubstring("one of disks            4     1.0 Mb/s   2.0 kb/s"));
}

TEST_CASE("only as many clients as asked for have metrics, summed over backends but not engines") {
  control::Status status = status_after(1);
  status.clients.push_back(status.clients.front());
  status.clients.back().backend = "two";
  const std::string metrics =
      to_metrics(merge_status({to_status_json(status, false), as_older_engine(status)}));
  for (const pid_t engine : {1, getpid()}) {
    CHECK_THAT(metrics,
               ContainsSubstring(R"(bytes_in_total{route="disks",client="192.0.2.2",engine=")" +
                                 std::to_string(engine) + "\"} 250000\n"));
  }
  CHECK_THAT(metrics, !ContainsSubstring("192.0.2.20"));
  status.client_metrics = 0;
  CHECK_THAT(to_metrics(to_status_json(status, false)), !ContainsSubstring("192.0.2.2\""));
}

TEST_CASE("the slow side is opposite the sender that has no credit") {
  control::Status status = status_after(2);
  SECTION("now") {
    status.routes[0].usage.blocked.client = 1;
    CHECK_THAT(text_after_a_second(status), ContainsSubstring("  SERVER\n"));
    status.routes[0].usage.blocked.server = 1;
    CHECK_THAT(text_after_a_second(status), ContainsSubstring("  BOTH\n"));
  }
  SECTION("between the samples") {
    status.routes[0].totals.from.server.window_full = 1;
    CHECK_THAT(text_after_a_second(status), ContainsSubstring("  CLIENT\n"));
  }
  SECTION("unless a limit held the credit back") {
    status.routes[0].usage.blocked.client = 1;
    status.routes[0].totals.throttle_waits = 7;
    CHECK_THAT(text_after_a_second(status),
               ContainsSubstring("  LIMIT\n") && ContainsSubstring("waits 7\n"));
  }
  SECTION("or else the staging memory") {
    status.routes[0].totals.staging_waits = 1;
    CHECK_THAT(text_after_a_second(status), ContainsSubstring("  STAGING\n"));
  }
}

TEST_CASE("the slow side comes from recent waits, however often or seldom callers ask") {
  SlowSideDetector detector;
  const auto served_at = [&](int milliseconds, std::uint64_t window_full, bool listed = false) {
    control::Status status = status_after(1);
    status.uptime = std::chrono::milliseconds(milliseconds);
    status.routes[0].totals.from.client.window_full = window_full;
    status.connections[0].totals.from.client.window_full = window_full;
    Json json = to_status_json(status, listed);
    detector.annotate(json);
    return json;
  };
  CHECK(served_at(1000, 5, true)["routes"][0]["slow_side"] == "none");
  CHECK(served_at(1500, 6)["routes"][0]["slow_side"] == "server");
  // A second caller sees the same, and the connections have a baseline of their own.
  Json second = served_at(1510, 6, true);
  CHECK(second["routes"][0]["slow_side"] == "server");
  CHECK(second["connections"][0]["slow_side"] == "server");
  CHECK(second["slow_side_seconds"] == 0.51);
  CHECK(served_at(2000, 6)["routes"][0]["slow_side"] == "none");
  Json much_later = served_at(60'000, 7);
  CHECK(much_later["routes"][0]["slow_side"] == "none");
  CHECK(much_later["slow_side_seconds"] == 0);
}

TEST_CASE("a single sample does not blame a peer for what a rate limit may have done") {
  control::Status status = status_after(1);
  const auto side = [&] {
    return as_served(to_status_json(status, false))["routes"][0]["slow_side"];
  };
  status.routes[0].usage.blocked.client = 1;
  CHECK(side() == "server");
  status.routes[0].totals.throttle_waits = 1;
  CHECK(side() == "unknown");
  status = samples::with_storage(status);
  CHECK(side() == "server");
}

TEST_CASE("a route's slow side covers all its engines") {
  control::Status current = status_after(2);
  control::Status older = status_after(10);
  older.routes[0].totals.throttle_waits = 7;
  const Json before =
      merge_status({to_status_json(status_after(1), false), as_older_engine(older)});
  const auto side = [&](const Json& other) {
    return as_served(merge_status({to_status_json(current, false), other}),
                     before)["routes"][0]["slow_side"];
  };
  older.routes[0].usage.blocked.client = 1;
  CHECK(side(as_older_engine(older)) == "server");
  CHECK(side(final_counters(as_older_engine(older))) == "none");
  current.routes[0].totals.from.server.window_full = 1;
  CHECK(side(as_older_engine(older)) == "both");
}

TEST_CASE("a field is merged by its declaration, and not by its name or shape") {
  control::Status status = samples::with_storage(status_after(1));
  status.routes[0].totals.drops = {{"blocked", 1}, {"capacity", 2}};
  status.routes[0].usage.backlog.oldest = {};
  Json older = as_older_engine(status);
  status.routes[0].usage.backlog = {};
  Json current = to_status_json(status, false);
  current["routes"][0]["new_limit"] = older["routes"][0]["new_limit"] = 8;

  Json route = merge_status({current, older, final_counters(older)})["routes"][0];
  CHECK(route["drops"] == Json({{"blocked", 3}, {"capacity", 6}}));
  CHECK(route["new_limit"] == 8);
  CHECK(route["commands"]["outstanding"] == 1);
  CHECK(route["commands"]["oldest"]["at"] == "server");
}

TEST_CASE("a short list of connections keeps those that are held up") {
  control::Status status = status_after(2);
  status.connections.push_back({.id = 8,
                                .backend = "stuck",
                                .state = "open",
                                .usage = {.credits = {{4, 4}}, .blocked = {1}}});
  CHECK_THAT(text_after_a_second(status, 1), ContainsSubstring("stuck") &&
                                                 !ContainsSubstring("192.0.2.2:40000") &&
                                                 ContainsSubstring("and 1 more"));
}

TEST_CASE("a backend that was never tried is not shown as up, and fires no alert") {
  control::Status status = status_after(2);
  const auto metrics = [&] { return to_metrics(to_status_json(status, false)); };
  const std::string labels = R"({route="disks",backend="one"})";
  CHECK_THAT(text_after_a_second(status), ContainsSubstring("one      up "));
  CHECK_THAT(metrics(), ContainsSubstring("ibrelay_backend_health_known" + labels + " 1"));
  status.routes[0].backends[0].health = control::Health::unknown;
  CHECK_THAT(text_after_a_second(status), ContainsSubstring("one      unknown "));
  CHECK_THAT(metrics(), ContainsSubstring("ibrelay_backend_health_known" + labels + " 0") &&
                            ContainsSubstring("ibrelay_backend_up" + labels + " 1"));
}

TEST_CASE("the status says why the relay and a route are not ready") {
  control::Status status = status_after(2);
  status.ready = false;
  status.routes[0].not_ready_reason = "port b:1 is down";
  status.not_ready_reason = "route disks: port b:1 is down";
  CHECK_THAT(text_after_a_second(status),
             ContainsSubstring("NOT READY (route disks: port b:1 is down), up") &&
                 ContainsSubstring("not ready  port b:1 is down\n"));
  CHECK_THAT(to_metrics(to_status_json(status, false)),
             ContainsSubstring(R"(ibrelay_route_ready{route="disks"} 0)"));
}

TEST_CASE("an engine's open connections leave out the places that are only reserved") {
  control::Status status = status_after(1);
  status.used.connections = 5;
  CHECK(to_status_json(status, false)["engines"][0]["connections"] == 1);
}

TEST_CASE("a table aligns any text, and passes on no control character") {
  Table table({"A", "EMPTY", ">N"});
  table.add({"éé", "", "1"});
  table.add({"\x1b\nx", "", "22"});
  CHECK(table.text() == "\nA     N\néé    1\n??x  22\n");
}

TEST_CASE("metrics keep integers exact and escape labels") {
  control::Status status = status_after(1, "a\"b\\c\nd");
  status.client_metrics = 0;
  status.routes[0].totals.from.client.bytes = UINT64_MAX;
  status.routes[0].totals.drops["too_large"] = 4;
  const std::string metrics = to_metrics(to_status_json(status, true));
  CHECK_THAT(metrics, ContainsSubstring(R"(,cause="too_large"} 4)"));
  CHECK_THAT(metrics,
             ContainsSubstring(R"(ibrelay_message_bytes_total{route="a\"b\\c\nd",from="client"} )"
                               "18446744073709551615\n"));
  CHECK_THAT(metrics, ContainsSubstring(R"(,reason="denied"} 5)") &&
                          ContainsSubstring("\nibrelay_ready 1\n"));
  CHECK_THAT(metrics, !ContainsSubstring("192.0.2.2") &&
                          !ContainsSubstring("\nibrelay_locked_memory_limit_bytes"));
}

TEST_CASE("merging sums counts, and keeps the current engine's settings and health") {
  control::Status older = status_after(10);
  older.ready = false;
  older.routes[0].backends[0].health = control::Health::down;
  older.routes[0].rejections[control::Reason::draining] = 1;
  older.routes[0].usage.credits.client.low_water = 9;
  const Json whole = merge_status({to_status_json(status_after(1), true), as_older_engine(older)});

  CHECK(whole["ready"] == true);
  CHECK(whole["memory"]["used_bytes"] == 1U << 24);
  CHECK(whole["memory"]["limit_bytes"] == 1U << 30);
  REQUIRE(whole["routes"].size() == 1);
  const Json& route = whole["routes"][0];
  CHECK(route["connections"] == 2);
  CHECK(route["capacity"] == 128);
  CHECK(route["from_client"]["messages"] == 11'000);
  CHECK(route["from_client"]["credits_low_water"] == 9);
  CHECK(route["rejections"] == Json({{"denied", 10}, {"draining", 1}}));
  CHECK(route["backends"][0]["accepted"] == 6);
  CHECK(route["backends"][0]["up"] == true);
  CHECK(whole["connections"].size() == 2);
  CHECK(whole["ports"].size() == 1);
  CHECK_THAT(to_status_text(whole, whole, 20), ContainsSubstring("retiring"));

  std::istringstream metrics(to_metrics(whole));
  std::set<std::string> series;
  for (std::string line; std::getline(metrics, line);) {
    if (!series.insert(line.substr(0, line.rfind(' '))).second) FAIL("twice: " << line);
  }
  CHECK_THAT(metrics.str(), ContainsSubstring(R"(ibrelay_worker_legs{engine="1",worker="0")"));
}

TEST_CASE("a route that only an older engine has counts as removed") {
  const Json whole = merge_status(
      {to_status_json(status_after(1), false), as_older_engine(status_after(1, "earlier"))});
  REQUIRE(whole["routes"].size() == 2);
  CHECK(whole["routes"][1]["removed"] == true);
}

TEST_CASE("an engine that has ended leaves its counts and nothing else") {
  const Json current = to_status_json(status_after(1), true);
  const Json whole = merge_status({current, final_counters(as_older_engine(status_after(10))),
                                   final_counters(as_older_engine(status_after(1, "earlier")))});
  REQUIRE(whole["routes"].size() == 1);
  CHECK(whole["routes"][0]["from_client"]["messages"] == 11'000);
  CHECK(whole["routes"][0]["from_client"]["credits"] == 64);
  CHECK(whole["routes"][0]["connections"] == 1);
  for (const char* key : {"memory", "engines", "workers", "connections"}) {
    CHECK(whole[key] == current[key]);
  }
}

TEST_CASE("counts outlast any number of engines that lack their route or backend") {
  control::Status renamed = status_after(1);
  renamed.routes[0].backends[0].name = "two";
  Json left = final_counters(as_older_engine(status_after(10)));
  left = final_counters(as_older_engine(status_after(1, "other")), &left);
  left = final_counters(as_older_engine(renamed), &left);
  const Json whole = merge_status({to_status_json(status_after(1), false), left});
  REQUIRE(whole["routes"].size() == 1);
  CHECK(whole["routes"][0]["from_client"]["messages"] == 12'000);
  REQUIRE(whole["routes"][0]["backends"].size() == 1);
  CHECK(whole["routes"][0]["backends"][0]["accepted"] == 6);
}

TEST_CASE("counts stay when an old engine drops a route that the current one has") {
  Json older = as_older_engine(status_after(11, "other"));
  keep_removed(older, as_older_engine(status_after(10)));
  CHECK(merge_status({older})["routes"].size() == 1);
  const Json route = merge_status({to_status_json(status_after(1), false), older})["routes"][0];
  CHECK(route["from_client"]["messages"] == 11'000);
  CHECK(route["connections"] == 1);
  CHECK(route["removed"] == false);
}

TEST_CASE("health checks do not wait for scrapes, and scrapes cannot take every caller's place") {
  struct SlowStatus final : Service {
    Json handle(const Json& request) override {
      if (request.at("command") == "ready") return {{"ready", true}};
      released.wait();
      return to_status_json(status_after(1), false);
    }
    std::promise<void> release;
    std::shared_future<void> released = release.get_future();
  } service;
  Endpoints endpoints(service);
  std::promise<void> one_refused;
  std::vector<std::jthread> scrapers;
  for (int count = 0; count <= Endpoints::max_scrapes; ++count) {
    scrapers.emplace_back([&] {
      if (endpoints.get("/metrics").status == 503) one_refused.set_value();
    });
  }
  one_refused.get_future().wait();
  CHECK(endpoints.get("/healthz").status == 200);
  CHECK(endpoints.get("/readyz").status == 200);
  service.release.set_value();
}

TEST_CASE("a relay is healthy while it answers, and ready while it takes connections") {
  samples::FixedService service;
  CHECK(Endpoints(service).get("/readyz").status == 200);
  service.reply.update({{"ready", false}, {"obstacle", "draining"}});
  CHECK(Endpoints(service).get("/readyz").status == 503);
  CHECK(Endpoints(service).get("/healthz").status == 200);
  service.reply = {{"error", "no answer"}};
  CHECK(Endpoints(service).get("/healthz").status == 503);
  CHECK(Endpoints(service).get("/reload").status == 404);
}

TEST_CASE("every reason for a rejection has a series before it first applies") {
  control::Status status = status_after(1);
  status.routes[0].rejections = {{control::Reason::client_disconnected, 2}};
  const std::string metrics = to_metrics(to_status_json(status, false));
  const std::string series = R"(ibrelay_connections_rejected_total{route="disks",reason=")";
  CHECK_THAT(metrics, ContainsSubstring(series + "client_disconnected\"} 2\n"));
  for (auto code = static_cast<std::uint8_t>(control::Reason::denied);
       name_of(control::Reason{code}) != "unknown"; ++code) {
    CHECK_THAT(metrics,
               ContainsSubstring(series + std::string(name_of(control::Reason{code})) + "\"} 0\n"));
  }
}

TEST_CASE("the manual names every field, metric and reason") {
  Json status = to_status_json(samples::with_storage(status_after(1)), true);
  status["routes"][0]["commands"]["histograms"]["server"].clear();
  std::vector<std::string> names;
  collect_keys(status, names);
  std::istringstream metrics(to_metrics(status));
  for (std::string word; metrics >> word;) {
    if (word == "TYPE" && metrics >> word) names.push_back(word.substr(word.find('_') + 1));
  }
  for (std::uint8_t code = 0; name_of(control::Reason{code}) != "unknown"; ++code) {
    names.emplace_back(name_of(control::Reason{code}));
  }
  const std::string manual = monitoring_manual();
  std::erase_if(names,
                [&](const auto& name) { return manual.find('`' + name + '`') != manual.npos; });
  CHECK(names == std::vector<std::string>());
}

}  // namespace
}  // namespace ibrelay::admin
