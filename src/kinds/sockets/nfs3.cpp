#include "kinds/sockets/nfs3.hpp"

#include <fmt/format.h>

#include "config/addresses.hpp"
#include "config/source_rules.hpp"
#include "kinds/sockets/callbacks.hpp"
#include "kinds/sockets/rpc_answers.hpp"
#include "kinds/sockets/settings.hpp"

namespace ibrelay::kinds::sockets {
namespace {

using config::Route;

config::Endpoint on_port(config::Endpoint endpoint, std::uint16_t port) {
  endpoint.port = port;
  if (endpoint.address) endpoint.address = endpoint.address->with_port(port);
  return endpoint;
}

bool has_clients_of(int family, const Route& route) {
  const std::optional<Address>& listen = route.listen.address;
  if (listen && !listen->is_wildcard() && listen->family() != family) return false;
  return std::ranges::any_of(route.allow, [family](const config::Subnet& each) {
    return each.address.family() == family;
  });
}

Route child_of(const Route& parent, const config::SideChannels& wanted, std::string_view protocol,
               int family, const RpcProgram& program) {
  // A server calls clients at their source addresses, which only a wildcard covers.
  const std::string wildcard = family == AF_INET ? "0.0.0.0" : "::";
  Route child = config::route_of(
      protocol, {wildcard, program.port, Address::from_numeric(wildcard, program.port),
                 parent.listen.origin});
  child.name =
      fmt::format("{}/{}/{}{}", parent.name, program.name, protocol, family == AF_INET ? "" : "6");
  child.parent = parent.name;
  child.allow = parent.allow;
  child.deny = parent.deny;
  child.source_rules = parent.source_rules;
  child.clustered = parent.clustered;
  child.is_tied = true;
  child.connect_timeout = parent.connect_timeout;
  for (config::Backend backend : parent.backends) {
    backend.endpoint = on_port(backend.endpoint, rpcbind_program.port);
    backend.check.reset();
    child.backends.push_back(std::move(backend));
  }
  Settings& settings = child.kind_settings.as<Settings>();
  settings.program = &program;
  settings.dialled = on_port(parent.listen, 0);
  settings.callbacks_from = wanted.callbacks_from ? wanted.callbacks_from : settings.dialled;
  // Each rpcbind call comes from a new port and is answered at once, so its flow can expire early.
  if (&program == &rpcbind_program) settings.idle_timeout = std::chrono::seconds(4);
  return child;
}

}  // namespace

std::vector<Route> nfs3_children_of(const Route& parent, std::string_view protocol) {
  const std::optional<config::SideChannels> wanted = parent.kind->side_channels(parent);
  if (!wanted) return {};
  std::vector<Route> children;
  for (const int family : {AF_INET, AF_INET6}) {
    if (!has_clients_of(family, parent)) continue;
    for (const RpcProgram* program :
         {&rpcbind_program, &mountd_program, &lockd_program, &statd_program}) {
      children.push_back(child_of(parent, *wanted, protocol, family, *program));
    }
  }
  return children;
}

std::shared_ptr<control::Route> route_for(const control::Routes& routes,
                                          const cm::ListenPoint& point,
                                          const control::LegAddresses& caller) {
  return routes.listening_at(point, [&](const control::Route& route) {
    const std::optional<config::Endpoint>& dialled = settings_of(*route.settings).dialled;
    return !dialled || config::is_wildcard(*dialled) ||
           dialled->address == caller.local.with_port(0) || client_to_call(route, caller);
  });
}

bool may_lock(const Route& route, const Address& client) {
  const std::optional<Address> source = mapped_source(route, client);
  return source && source->family() == client.family() && has_own_source(route, client);
}

RpcHandler own_handler_for(const Route& route, const Address& dialled, bool with_locks) {
  const RpcProgram* program = settings_of(route).program;
  if (program == &rpcbind_program) {
    return [=](std::string_view call) { return answer_as_rpcbind(call, dialled, with_locks); };
  }
  // A client that shares its address must not reach statd either, or its restart would free the
  // locks of others.
  const bool is_for_locks = program == &lockd_program || program == &statd_program;
  return is_for_locks && !with_locks ? answer_without_locks : nullptr;
}

}  // namespace ibrelay::kinds::sockets
