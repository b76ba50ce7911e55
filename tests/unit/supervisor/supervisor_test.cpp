#include <sys/socket.h>

#include <thread>

#include "admin/protocol/stream.hpp"
#include "supervisor/drain_record.hpp"
#include "supervisor/limit_record.hpp"
#include "supervisor/request_queue.hpp"
#include "supervisor/retirement_plan.hpp"
#include "support/catch.hpp"

namespace ibrelay::supervisor {
namespace {

using namespace std::chrono_literals;
using Orders = std::vector<RetirementPlan::Order>;

TEST_CASE("old engines close one after another") {
  const os::TimePoint start;
  RetirementPlan plan;
  plan.schedule({1, 2, 3}, start, 30s);
  CHECK(plan.take_due(start) == Orders{{1, 10s}});
  CHECK(plan.take_due(start + 9s).empty());

  SECTION("each in its share of the time") {
    CHECK(plan.take_due(start + 10s) == Orders{{2, 10s}});
    CHECK(plan.take_due(start + 20s) == Orders{{3, 10s}});
  }
  SECTION("one that ends early gives its time to the next") {
    plan.remove(1);
    CHECK(plan.take_due(start + 9s) == Orders{{2, 11s}});
  }
  SECTION("a shorter deadline hurries all of them") {
    plan.schedule({1, 2, 3, 4}, start + 9s, 2s);
    CHECK(plan.take_due(start + 9s) == Orders{{1, 500ms}});
    CHECK(plan.take_due(start + 11s) == Orders{{2, 0s}, {3, 0s}, {4, 0s}});
  }
  SECTION("a longer deadline delays none") {
    plan.schedule({1, 2, 3, 4}, start + 9s, 1h);
    CHECK(plan.take_due(start + 20s) == Orders{{2, 0s}, {3, 10s}});
    CHECK(plan.take_due(start + 30s) == Orders{{4, 1h - 21s}});
  }
}

TEST_CASE("the record of drains follows drains and resumes that no engine confirmed") {
  DrainRecord record(Json::parse(R"({"draining": false, "routes": [
      {"name": "a", "draining": true, "backends": [{"name": "x", "draining": false}]},
      {"name": "b", "draining": false, "backends": [{"name": "x", "draining": false}]}]})"));
  const auto drained = [&record] {
    std::string text;
    for (const auto& target : record.targets()) text += target.route + '/' + target.backend + ' ';
    return text;
  };
  record.drain({"", "x"});
  record.drain({"absent"});
  CHECK(drained() == "a/ a/x b/x ");
  record.resume({"b", "x"});
  record.drain({});
  CHECK(drained() == "/ a/ a/x ");
  record.resume({"a"});
  CHECK(drained() == "/ ");
  record.resume({});
  CHECK(drained().empty());
}

TEST_CASE("the next engine starts with the limits that were set and not cleared") {
  const auto limit = [](const char* host, std::uint64_t rate, const char* route) {
    return control::RuntimeLimit{{{.host = host}, {}, rate}, route};
  };
  LimitRecord record({limit("x", 1, ""), limit("x", 2, "a"), limit("y", 3, "a")});
  record.set(limit("x", 4, ""));
  record.set(limit("x", 5, "b"));
  record.clear("a", {.host = "x"});
  CHECK(startup_from(to_json(EngineStartup{.limits = record.all()})).limits ==
        std::vector{limit("x", 4, ""), limit("y", 3, "a"), limit("x", 5, "b")});
  record.clear("", {.host = "x"});
  CHECK(record.all() == std::vector{limit("y", 3, "a")});
}

TEST_CASE("an engine that thaws gets the changes in order, and no abandoned query") {
  using Delivery = RequestQueue::Delivery;
  std::pair<os::Descriptor, os::Descriptor> ends = os::socket_pair(SOCK_STREAM);
  const auto echo = [engine = ends.second.get()] {
    const std::string line = admin::receive_until(engine, "\n", 99, 60s).text;
    admin::send_all(engine, line, 60s);
    return Json::parse(line).at("number").get<int>();
  };
  RequestQueue queue(std::move(ends.first), {.on_reply = [](Json&) {}});
  queue.send({{"number", 1}}, Delivery::always);
  CHECK(echo() == 1);

  queue.send({{"number", 2}}, Delivery::always);
  queue.send({{"number", 3}}, Delivery::if_awaited);
  queue.send({{"number", 4}}, Delivery::always);
  const RequestQueue::Handle awaited = queue.send({{"number", 5}}, Delivery::if_awaited);
  for (int tries = 0; tries < 6000 && !queue.is_overdue(); ++tries) {
    std::this_thread::sleep_for(10ms);
  }
  REQUIRE(queue.is_overdue());
  CHECK(std::vector{echo(), echo(), echo()} == std::vector{2, 4, 5});
  CHECK(awaited->reply.get().at("number") == 5);
  CHECK_FALSE(queue.is_overdue());

  ends.second = {};
  CHECK(queue.send({{"number", 6}}, Delivery::always)->reply.get().is_null());
}

}  // namespace
}  // namespace ibrelay::supervisor
