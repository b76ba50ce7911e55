#include "supervisor/handover_json.hpp"

#include <nlohmann/json.hpp>

namespace ibrelay::supervisor {
namespace {

using admin::Json;
using control::Handover;

Json addresses_json(const auto& addresses) {
  Json list = Json::array();
  for (const Address& each : addresses) list.push_back(Json::array({each.host(), each.port()}));
  return list;
}

template <typename Addresses>
Addresses addresses_from(const Json& list) {
  Addresses addresses;
  for (const Json& each : list) {
    if (const auto address = Address::from_numeric(each.at(0).get<std::string>(), each.at(1))) {
      addresses.insert(addresses.end(), *address);
    }
  }
  return addresses;
}

}  // namespace

Json to_json(const Handover& handover) {
  Json routes = Json::array();
  for (const Handover::RouteState& route : handover.routes) {
    Json backends = Json::array();
    for (const Handover::BackendState& backend : route.backends) {
      backends.push_back({{"name", backend.name},
                          {"endpoint", backend.endpoint},
                          {"health", backend.health},
                          {"last_failure", backend.last_failure},
                          {"addresses", addresses_json(backend.addresses)},
                          {"clients", addresses_json(backend.clients)}});
    }
    routes.push_back({{"name", route.name},
                      {"listeners", route.listeners},
                      {"turn", route.turn},
                      {"promised_memory", route.promised_memory},
                      {"must_borrow", route.needs_leases},
                      {"backends", backends}});
  }
  return {{"route_states", routes},
          {"working_addresses", addresses_json(handover.working_addresses)},
          {"missing_addresses", addresses_json(handover.missing_addresses)}};
}

Handover handover_from(const Json& json) {
  Handover handover{
      .working_addresses = addresses_from<std::set<Address>>(json.at("working_addresses")),
      .missing_addresses = addresses_from<std::set<Address>>(json.at("missing_addresses"))};
  for (const Json& route : json.at("route_states")) {
    Handover::RouteState& state = handover.routes.emplace_back(
        Handover::RouteState{route.at("name"), route.at("listeners"), route.at("turn"),
                             route.at("promised_memory"), route.at("must_borrow")});
    for (const Json& backend : route.at("backends")) {
      state.backends.push_back({backend.at("name"), backend.at("endpoint"), backend.at("health"),
                                backend.at("last_failure"),
                                addresses_from<std::vector<Address>>(backend.at("addresses")),
                                addresses_from<std::set<Address>>(backend.at("clients"))});
    }
  }
  return handover;
}

}  // namespace ibrelay::supervisor
