#include "control/routing/dial_plan.hpp"
#include "support/catch.hpp"

namespace ibrelay::control {
namespace {

TEST_CASE("a plan that ends before any attempt blames no backend that it could have tried") {
  DialPlan plan;
  CHECK(plan.failure().code == Reason::backend_unreachable);
  CHECK(plan.failure().detail == "no backend has a usable address");

  plan.awaits_names = true;
  CHECK(plan.failure().detail == "no backend's name resolved within connect_timeout");

  plan.put_back({});
  CHECK(plan.failure().code == Reason::connect_timeout);
}

TEST_CASE("a plan that runs out of time after an attempt reports how that attempt failed") {
  DialPlan plan;
  plan.put_back({});
  plan.note_unreachable({}, "it refused");
  CHECK(plan.failure().code == Reason::backend_unreachable);
  CHECK(plan.failure().detail.ends_with(": it refused"));
}

}  // namespace
}  // namespace ibrelay::control
