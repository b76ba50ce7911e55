#pragma once

#include "control/routing/routes.hpp"
#include "kinds/sockets/task/rpc_server.hpp"

// NFSv3's side channels, as the children of an `nfs` route. The relay answers for rpcbind itself,
// with fixed ports of its own, and looks up the real port whenever it passes a connection on.
namespace ibrelay::kinds::sockets {

/// The routes of `protocol`, "tcp" or "udp", that `parent` needs. None unless it has `nfs3`.
std::vector<config::Route> nfs3_children_of(const config::Route& parent, std::string_view protocol);

/// The route that serves this caller. Null if there is none.
std::shared_ptr<control::Route> route_for(const control::Routes& routes,
                                          const cm::ListenPoint& point,
                                          const control::LegAddresses& caller);

/// Whether the server could tell this client's locks from all others', and call it back.
bool may_lock(const config::Route& route, const Address& client);

/// How the relay answers on this route, if it does so itself. Null if it passes the calls on.
RpcHandler own_handler_for(const config::Route& route, const Address& dialled, bool with_locks);

}  // namespace ibrelay::kinds::sockets
