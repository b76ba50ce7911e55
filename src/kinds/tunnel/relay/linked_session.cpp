#include "kinds/tunnel/relay/linked_session.hpp"

#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

using worker::Side;

LinkedSession::LinkedSession(Origin origin, control::Ticket ticket, Kind kind)
    : Session(origin, std::move(ticket)), tables_(Tables::of(*ticket_.route)), kind_(kind) {}

control::ProcessTraffic LinkedSession::traffic_of(Side side) const {
  const worker::Circuit* circuit = circuit_.running();
  if (circuit == nullptr || !was_accepted()) return {};
  // A read is its requester's message, but its bytes come from the other process.
  const auto bytes_from = [circuit](Side from) {
    const auto fetched_by = [circuit](Side requester) {
      const worker::StagingCounters* staging = circuit->staging(requester);
      return staging != nullptr ? staging->pushed_bytes.get() : 0;
    };
    const std::uint64_t own_reads = fetched_by(from);
    return circuit->traffic(from).bytes.get() - own_reads + fetched_by(opposite(from));
  };
  return {.pairs = is_pair(),
          .flows = kind_ == Kind::flow,
          .messages_in = circuit->traffic(side).received.get(),
          .messages_out = circuit->traffic(opposite(side)).received.get(),
          .bytes_in = bytes_from(side),
          .bytes_out = bytes_from(opposite(side))};
}

void LinkedSession::attach(HostLink& link) {
  const HostLink::Identity& host = link.host();
  links_[host.side] = &link;
  hosts_[host.side] = host;
  legs_[host.side] = {host.address, host.relay_address, host.port.device.str()};
  job_ = link.job_name();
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
  // The two lanes of a pair keep replies behind acknowledgements, so they share a worker.
  return Session::open_ends({hosts_.client.port, hosts_.server.port}, inits,
                            is_pair() ? Spread::one_worker : Spread::two_workers);
}

}  // namespace ibrelay::kinds::tunnel
