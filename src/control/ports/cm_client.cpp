#include "control/ports/cm_client.hpp"

#include "control/ports/lookup.hpp"

namespace ibrelay::control {

bool CmClient::on(const cm::Event& event) {
  if (std::holds_alternative<cm::Closed>(event)) {
    --closing_legs_;
    return true;
  }
  const auto lookup = lookups_.find(cm::leg_of(event).value_or(cm::LegId()));
  if (lookup == lookups_.end()) return false;
  lookup->second->on(event);
  return true;
}

}  // namespace ibrelay::control
