#include "kinds/tunnel/relay/linked_session.hpp"

#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

using worker::Side;

LinkedSession::LinkedSession(Origin origin, control::Ticket ticket)
    : Session(origin, std::move(ticket)), tables_(Tables::of(*ticket_.route)) {}

void LinkedSession::attach(HostLink& link) {
  const HostLink::Identity& host = link.host();
  links_[host.side] = &link;
  hosts_[host.side] = host;
  legs_[host.side] = {host.address, host.relay_address, host.port.device.str()};
  link.add_user(*this);
}

void LinkedSession::detach(Side side) {
  if (HostLink* link = std::exchange(links_[side], nullptr)) link->remove_user(*this);
}

void LinkedSession::detach() {
  for (const Side side : worker::both_sides) detach(side);
}

void LinkedSession::on_link_lost(const HostLink& link, const control::CloseReason& reason) {
  forget(link);
  on_host_lost(link.host().side, reason);
}

void LinkedSession::send(Side side, const wire::Message& message) const {
  if (links_[side] != nullptr) links_[side]->send(message);
}

worker::PerSide<worker::End> LinkedSession::open_ends(const worker::PerSide<QpTransition>& inits) {
  return Session::open_ends({hosts_.client.port, hosts_.server.port}, inits, Spread::two_workers);
}

}  // namespace ibrelay::kinds::tunnel
