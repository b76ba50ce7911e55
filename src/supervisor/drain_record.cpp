#include "supervisor/drain_record.hpp"

#include <nlohmann/json.hpp>

#include "admin/protocol/requests.hpp"

namespace ibrelay::supervisor {

DrainRecord::DrainRecord(const Json& status) : everything_(status.at("draining") == true) {
  for (const Json& entry : status.value("drained_clients", Json::array())) {
    clients_.push_back(admin::target_of(entry));
  }
  for (const Json& entry : status.at("routes")) {
    if (entry.value("removed", false)) continue;
    Route& route = routes_[entry.at("name")];
    route.draining = entry.at("draining") == true;
    for (const Json& backend : entry.at("backends")) {
      if (backend.value("removed", false)) continue;
      route.backends[backend.at("name")] = backend.at("draining") == true;
    }
  }
}

void DrainRecord::drain(const control::DrainTarget& target) {
  if (target.clients) return clients_.push_back(target);
  if (target.route.empty() && target.backend.empty()) everything_ = true;
  for (auto& [name, route] : routes_) {
    if (target.backend.empty()) {
      route.draining |= name == target.route;
    } else if (route.backends.contains(target.backend)) {
      route.backends[target.backend] |= target.route.empty() || name == target.route;
    }
  }
}

void DrainRecord::resume(const control::DrainTarget& target) {
  std::erase_if(clients_, [&](const control::DrainTarget& each) { return each.is_within(target); });
  if (target.clients) return;
  if (target.route.empty() && target.backend.empty()) everything_ = false;
  for (auto& [name, route] : routes_) {
    if (!target.route.empty() && name != target.route) continue;
    if (target.backend.empty()) route.draining = false;
    for (auto& [backend, draining] : route.backends) {
      if (target.backend.empty() || backend == target.backend) draining = false;
    }
  }
}

std::vector<control::DrainTarget> DrainRecord::targets() const {
  std::vector<control::DrainTarget> targets = clients_;
  if (everything_) targets.emplace_back();
  for (const auto& [name, route] : routes_) {
    if (route.draining) targets.push_back({name});
    for (const auto& [backend, draining] : route.backends) {
      if (draining) targets.push_back({name, backend});
    }
  }
  return targets;
}

}  // namespace ibrelay::supervisor
