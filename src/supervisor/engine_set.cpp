#include "supervisor/engine_set.hpp"

#include "admin/protocol/requests.hpp"
#include "admin/status/merge.hpp"

namespace ibrelay::supervisor {
namespace {

const EngineSet::Engine& require_current(const EngineSet::Members& members) {
  if (members.current) return members.current;
  throw std::runtime_error("no engine takes new connections at this moment; see the log");
}

void add_reply(Json& sum, const Json& reply) {
  for (const auto& [key, value] : reply.items()) {
    if (value.is_boolean()) sum[key] = sum.value(key, false) || value.get<bool>();
    if (value.is_number()) sum[key] = sum.value(key, std::uint64_t{0}) + value.get<std::uint64_t>();
  }
}

/// Sends to every engine before it waits for any, so that several frozen engines cost only one
/// timeout.
std::vector<Json> replies_of(const std::vector<EngineSet::Engine>& engines, const Json& request) {
  std::vector<EngineProcess::Request> requests;
  requests.reserve(engines.size());
  for (const EngineSet::Engine& engine : engines) requests.push_back(engine->send(request));
  std::vector<Json> replies;
  replies.reserve(engines.size());
  for (const EngineSet::Engine& engine : engines) {
    replies.push_back(engine->await(requests[replies.size()]));
  }
  return replies;
}

/// Returns an engine's last status, marked as not ready, in place of one that it failed to give.
/// Null if it has never given one.
Json stale_status(const EngineProcess& engine, const Json& failure) {
  const std::shared_ptr<const Json> last = engine.last_status();
  if (!last) return {};
  Json status = *last;
  status.update({{"ready", false}, {"obstacle", failure.at("error")}});
  status["engines"][0]["responding"] = !failure.contains("unresponsive");
  return status;
}

}  // namespace

std::vector<EngineSet::Engine> EngineSet::Members::all() const {
  std::vector<Engine> engines = old;
  if (current) engines.insert(engines.begin(), current);
  return engines;
}

EngineSet::Members EngineSet::members() const {
  const std::scoped_lock lock(mutex_);
  return members_;
}

EngineSet::Engine EngineSet::current() const { return require_current(members()); }

void EngineSet::promote(Engine engine) {
  const std::scoped_lock lock(mutex_);
  if (members_.current) members_.old.push_back(members_.current);
  members_.current = std::move(engine);
}

void EngineSet::remove(const Engine& engine) {
  const std::scoped_lock lock(mutex_);
  if (members_.current == engine) members_.current = nullptr;
  std::erase(members_.old, engine);
  const std::shared_ptr<const Json> last = engine->last_status();
  if (!last) return;
  std::shared_ptr<const Json>& left = members_.ended_counters;
  left = std::make_shared<const Json>(admin::final_counters(*last, left.get()));
}

Json EngineSet::status(bool with_connections) const {
  const Members now = members();
  require_current(now);
  const std::vector<Engine> engines = now.all();
  std::vector<Json> replies =
      replies_of(engines, {{"command", "status"}, {"connections", with_connections}});
  std::vector<Json> statuses;
  for (std::size_t index = 0; index < engines.size(); ++index) {
    Json& reply = replies[index];
    Json status = reply.contains("error") ? stale_status(*engines[index], reply) : std::move(reply);
    if (status.is_null() && index == 0) return replies.front();
    if (status.is_null()) continue;
    if (index != 0) status["engines"][0]["state"] = "retiring";
    if (with_connections) status.emplace("connections", Json::array());
    statuses.push_back(std::move(status));
  }
  if (now.ended_counters) statuses.push_back(*now.ended_counters);
  return admin::merge_status(std::move(statuses));
}

Json EngineSet::readiness() const { return current()->call({{"command", "ready"}}); }

Json EngineSet::ask_all(const Json& request) const {
  const Members now = members();
  const std::vector<Engine> engines = now.all();
  const std::vector<Json> replies = replies_of(engines, request);
  Json sum = {{"unresponsive", Json::array()}};
  // An old engine may have a route that the current one lacks, or lack one that it has.
  const Json* refusal = nullptr;
  bool accepted = !now.current;
  for (std::size_t index = 0; index < engines.size(); ++index) {
    const Json& reply = replies[index];
    if (reply.contains("unresponsive")) sum["unresponsive"].push_back(engines[index]->pid());
    if (!reply.contains("error")) add_reply(sum, reply);
    if (!reply.contains("bad_input")) {
      accepted |= !reply.contains("error") || reply.contains("unresponsive") || index == 0;
    } else if (refusal == nullptr) {
      refusal = &reply;
    }
  }
  return accepted || refusal == nullptr ? sum : *refusal;
}

}  // namespace ibrelay::supervisor
