#include "kinds/tunnel/relay/linked_session.hpp"

#include "kinds/tunnel/relay/exchange.hpp"

namespace ibrelay::kinds::tunnel {

using worker::Side;

LinkedSession::LinkedSession(Origin origin, control::Ticket ticket)
    : Session(origin, std::move(ticket)), exchange_(Exchange::of(*ticket_.route)) {}

void LinkedSession::hold(HostLink& link) {
  const HostLink::Identity& host = link.host();
  links_[host.side] = &link;
  hosts_[host.side] = host;
  legs_[host.side] = {host.address, host.relay_address, host.port.device.str()};
  link.add_user(*this);
}

void LinkedSession::let_go(Side side) {
  if (HostLink* link = std::exchange(links_[side], nullptr)) link->remove_user(*this);
}

void LinkedSession::let_go() {
  for (const Side side : worker::both_sides) let_go(side);
}

void LinkedSession::lose_link(const HostLink& link, const control::CloseReason& reason) {
  forget(link);
  lose_host(link.host().side, reason);
}


void LinkedSession::tell(Side side, const wire::Message& message) const {
  if (links_[side] != nullptr) links_[side]->tell(message);
}

worker::PerSide<worker::End> LinkedSession::open_ends(const worker::PerSide<QpTransition>& inits) {
  return Session::open_ends({hosts_.client.port, hosts_.server.port}, inits, Spread::two_workers);
}

}  // namespace ibrelay::kinds::tunnel
