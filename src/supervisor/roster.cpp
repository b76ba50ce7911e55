#include "supervisor/roster.hpp"

#include "admin/merge.hpp"

namespace ibrelay::supervisor {
namespace {

const Roster::Engine& require_current(const Roster::Members& members) {
  if (members.current) return members.current;
  throw std::runtime_error("no engine takes new connections at this moment; see the log");
}

void add_reply(Json& sum, const Json& reply) {
  for (const auto& [key, value] : reply.items()) {
    if (value.is_boolean()) sum[key] = sum.value(key, false) || value.get<bool>();
    if (value.is_number()) sum[key] = sum.value(key, std::uint64_t{0}) + value.get<std::uint64_t>();
  }
}

}  // namespace

std::vector<Roster::Engine> Roster::Members::all() const {
  std::vector<Engine> engines = old;
  if (current) engines.push_back(current);
  return engines;
}

Roster::Members Roster::members() const {
  const std::scoped_lock lock(mutex_);
  return members_;
}

Roster::Engine Roster::current() const { return require_current(members()); }

void Roster::promote(Engine engine) {
  const std::scoped_lock lock(mutex_);
  if (members_.current) members_.old.push_back(members_.current);
  members_.current = std::move(engine);
}

void Roster::remove(const Engine& engine) {
  const std::scoped_lock lock(mutex_);
  if (members_.current == engine) members_.current = nullptr;
  std::erase(members_.old, engine);
  const Json last = engine->last_status();
  if (last.is_null()) return;
  std::shared_ptr<const Json>& left = members_.counts_left;
  left = std::make_shared<const Json>(
      admin::counts_left_by(left ? admin::merge_status({last, *left}) : last));
}

Json Roster::status(bool with_connections) const {
  const Members now = members();
  std::vector<Json> statuses{require_current(now)->status(with_connections, operator_patience)};
  if (statuses.front().contains("error")) return statuses.front();
  for (const Engine& engine : now.old) {
    Json status = engine->status(with_connections, short_patience);
    if (status.contains("error")) status = engine->last_status();
    if (status.is_null()) continue;
    status["engines"][0]["state"] = "retiring";
    statuses.push_back(std::move(status));
  }
  if (now.counts_left) statuses.push_back(*now.counts_left);
  return admin::merge_status(statuses);
}

Json Roster::ask_all(const Json& request) const {
  const Members now = members();
  Json reply = require_current(now)->call(request, operator_patience);
  for (const Engine& engine : now.old) {
    // An old engine may have a route that the current one lacks, or lack one that it has.
    const Json more = engine->call(request, operator_patience);
    if (more.contains("error")) continue;
    if (reply.value("bad_input", false)) reply = Json::object();
    add_reply(reply, more);
  }
  return reply;
}

}  // namespace ibrelay::supervisor
