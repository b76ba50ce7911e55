#include "kinds/sockets/callbacks.hpp"

#include "config/addresses.hpp"
#include "config/source_rules.hpp"
#include "kinds/sockets/settings.hpp"

namespace ibrelay::kinds::sockets {
namespace {

bool is_server_of(const control::Route& route, const Address& peer) {
  return std::ranges::any_of(route.backends, [&](const auto& backend) {
    return std::ranges::any_of(backend->addresses, [&](const Address& each) {
      return each.with_port(0) == peer.with_port(0);
    });
  });
}

}  // namespace

void check_callbacks(const config::Route& route, config::Problems& problems) {
  const std::optional<config::Endpoint>& own = settings_of(route).callbacks_from;
  if (!own) return;
  const auto can_be_called = [&](const config::SourceRule& rule) {
    const int family = rule.clients.address.family();
    return is_one_to_one(rule) && own->address.value_or(Address()).family() == family &&
           rule.addresses.address.family() == family &&
           route.listen.address.value_or(Address()).family() == family;
  };
  if (!is_wildcard(route.listen)) {
    problems.add(own->origin, "servers call the source addresses; listen on 0.0.0.0 or [::]");
  } else if (std::ranges::none_of(route.source_rules, can_be_called)) {
    problems.add(own->origin,
                 "no client has a source address of its own, in the family of this and of listen; "
                 "map clients one to one with source");
  }
}

std::shared_ptr<control::Backend> client_to_call(const control::Route& route,
                                                 const control::LegAddresses& caller) {
  const std::optional<config::Endpoint>& own = settings_of(*route.settings).callbacks_from;
  if (!own || !is_server_of(route, caller.peer)) return nullptr;
  const std::optional<Address> client = client_behind(*route.settings, caller.local.with_port(0));
  if (!client || !control::is_allowed(*client, *route.settings)) return nullptr;
  const bool looks_up_port = settings_of(*route.settings).program != nullptr;
  const std::uint16_t port = looks_up_port ? rpcbind_program.port : caller.local.port();
  return std::make_shared<control::Backend>(config::Backend{
      "client " + client->host(), {client->host(), port, client->with_port(port)}, own});
}

bool start_session(control::Services& services, const std::shared_ptr<control::Route>& route,
                   const control::LegAddresses& caller, const control::Sessions::Maker& make) {
  // A callback skips `allow`, which lists clients and not servers. client_to_call() has checked the
  // client that is called.
  if (client_to_call(*route, caller)) {
    return !services.sessions.start(route, caller.peer, control::cost_per_client(*route->settings),
                                    make);
  }
  return !services.sessions.start_client(route, caller.peer, make);
}

}  // namespace ibrelay::kinds::sockets
