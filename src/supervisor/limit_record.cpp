#include "supervisor/limit_record.hpp"

#include "config/client_limits.hpp"

namespace ibrelay::supervisor {

LimitRecord::LimitRecord(const std::vector<control::RuntimeLimit>& limits) {
  for (const control::RuntimeLimit& limit : limits) by_route_[limit.route].push_back(limit);
}

void LimitRecord::set(const control::RuntimeLimit& limit) {
  set_limit(by_route_[limit.route], limit);
}

void LimitRecord::clear(const std::string& route, const config::ClientSelector& clients) {
  for (auto& [name, limits] : by_route_) {
    if (route.empty() || name == route) clear_limits(limits, clients);
  }
}

std::vector<control::RuntimeLimit> LimitRecord::all() const {
  std::vector<control::RuntimeLimit> limits;
  for (const auto& [name, list] : by_route_) {
    for (const config::ClientLimit& limit : list) limits.push_back({limit, name});
  }
  return limits;
}

}  // namespace ibrelay::supervisor
