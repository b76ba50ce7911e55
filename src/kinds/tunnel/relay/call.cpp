#include "kinds/tunnel/relay/call.hpp"

#include <fmt/core.h>

#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

using control::CloseReason;
using control::Reason;
using worker::Side;

namespace {

/// The reason in an InfiniBand REJ packet when nothing listens.
constexpr int no_listener = 8;
/// A callee that has just started, or has lost its link, needs a moment to make one.
constexpr auto link_timeout = std::chrono::seconds(2);
/// This is longer than a pair waits for the acknowledgements of a program that has left.
constexpr auto pair_close_timeout = std::chrono::seconds(3);

}  // namespace

Call::Call(Origin origin, control::Ticket ticket, const cm::Requested& request)
    : LinkedSession(origin, std::move(ticket), Kind::call),
      request_(request),
      caller_(side_of(request.point, settings())),
      callee_(opposite(caller_)),
      number_(tables_.calls.add(*this)) {
  legs_[caller_] = {request.peer, request.local, request.port.device.str()};
  leg_exists_[caller_] = true;
  rnr_retries_[callee_] = request.transitions.ready_to_send.attributes.rnr_retry;
}

void Call::start() {
  timer_.after(settings().connect_timeout, [this] {
    abort({Reason::connect_timeout,
           "this port is a tunnel's; run the client under ibrelay exec, "
           "and give it the server's own address"});
  });
  tables_.calls.await_target(*this, request_.peer);
}

void Call::dial(HostLink& link, const wire::ConnectTarget& message) {
  const Address target = message.destination.address();
  if (const std::optional<std::string> rule = config::why_denied(target, settings())) {
    return abort({Reason::denied, *rule + "; change that on the relay"});
  }
  if (link.host().side != caller_ || !is_allowed_on(callee_, target, settings())) {
    return abort(
        {Reason::denied, fmt::format("allow does not list {} on the other fabric", target.host())});
  }
  attach(link);
  legs_[caller_].peer = request_.peer;
  legs_[callee_].peer = target;
  resolve_when_linked(std::max(now() + link_timeout, tables_.hosts.replaced_by()));
}

/// Only hosts of the caller's job are dialled, so that a tunnel is no way to other servers.
void Call::resolve_when_linked(os::TimePoint deadline) {
  const Address& target = legs_[callee_].peer;
  if (!tables_.hosts.port_with(hosts_[caller_].job, callee_, wire::ip_of(target))) {
    if (now() < deadline) {
      return timer_.after(std::chrono::milliseconds(20),
                          [=, this] { resolve_when_linked(deadline); });
    }
    const CloseReason why{
        Reason::backend_unreachable,
        fmt::format("no program on {} runs under ibrelay exec with this relay and key; start it so",
                    target.host())};
    return reject(why, rejection_for(why, no_listener));
  }
  timer_.after(settings().connect_timeout, [this] {
    const CloseReason why{Reason::connect_timeout,
                          "the server did not answer within connect_timeout"};
    state() == State::connecting ? reject(why, rejection_for(why, -ETIMEDOUT)) : abort(why);
  });
  leg_exists_[callee_] = true;
  services_.cm.send(
      cm::Resolve{leg_id(callee_), cm::Transport::reliable,
                  address_on(callee_, settings()).with_port(0), target, settings().type_of_service,
                  std::chrono::ceil<std::chrono::milliseconds>(settings().connect_timeout)});
}

cm::ReadDepths Call::depths_towards(cm::ReadDepths depths, Side towards) const {
  const ibv_device_attr limits = services_.ports.devices.open(legs_[towards].device)->limits;
  // librdmacm gives 255 a meaning of its own.
  const auto within = [](int wanted, int most) {
    return static_cast<std::uint8_t>(std::min({wanted, most, UINT8_MAX - 1}));
  };
  return {within(depths.issued, limits.max_qp_rd_atom),
          within(depths.served, limits.max_qp_init_rd_atom)};
}

void Call::on(const cm::Event& event) {
  const Side side = cm::leg_of(event) == leg_id(caller_) ? caller_ : callee_;
  if (!leg_exists_[side]) return;
  if (state() == State::connecting && side == callee_) {
    try {
      on_callee(event);
    } catch (const Error& error) {
      abort({Reason::out_of_resources, error.what()});
    }
  } else if (std::holds_alternative<cm::Established>(event) && state() == State::accepting) {
    enter(State::open);
    timer_.cancel();
    services_.cm.send(cm::Establish{leg_id(callee_)});
  } else if (std::holds_alternative<cm::Disconnected>(event) ||
             std::holds_alternative<cm::Rejected>(event)) {
    // A client that disconnects at once may never be reported as established.
    if (state() == State::accepting && std::holds_alternative<cm::Disconnected>(event)) {
      services_.cm.send(cm::Establish{leg_id(callee_)});
    }
    on_host_lost(side, {disconnect_reason(side)});
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_host_lost(side, {control::failure_of(side), failed->failure.text.str()});
  }
}

void Call::on_callee(const cm::Event& event) {
  if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    legs_[callee_].local = resolved->local;
    legs_[callee_].device = resolved->port.device.str();
    services_.cm.send(cm::Connect{
        leg_id(callee_), {number_, depths_towards(request_.depths, callee_), request_.data}});
  } else if (const auto* response = std::get_if<cm::Responded>(&event)) {
    if (links_[callee_] == nullptr) {
      const CloseReason why{
          Reason::backend_rejected,
          "the server does not run under ibrelay exec with this relay; start it so"};
      return reject(why, rejection_for(why));
    }
    rnr_retries_[caller_] = response->transitions.ready_to_send.attributes.rnr_retry;
    services_.cm.send(cm::Accept{
        leg_id(caller_), {number_, depths_towards(response->depths, caller_), response->data}});
    enter(State::accepting);
  } else if (const auto* rejected = std::get_if<cm::Rejected>(&event)) {
    reject({Reason::backend_rejected}, rejected->data);
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    const CloseReason why{Reason::backend_unreachable, failed->failure.text.str()};
    reject(why,
           rejection_for(why, failed->failure.code == ECONNREFUSED ? no_listener : -ETIMEDOUT));
  }
}

wire::PeerInfo Call::identify(HostLink& link) {
  const HostLink::Identity& host = link.host();
  const Address target = legs_[callee_].peer;
  if (state() == State::connecting && links_[callee_] == nullptr && host.side == callee_ &&
      host.job == hosts_[caller_].job && tables_.hosts.is_own_address(link, wire::ip_of(target))) {
    attach(link);
    legs_[callee_].peer = target;
  }
  if (links_[host.side] != &link) return {.call = number_, .verdict = wire::PeerInfo::foreign};
  const Side other = opposite(host.side);
  return {number_, wire::Endpoint::of(legs_[other].peer), wire::PeerInfo::known,
          hosts_[other].name};
}

const HostLink* Call::peer_of(const HostLink& link) const {
  const Side side = link.host().side;
  return links_[side] == &link ? links_[opposite(side)] : nullptr;
}

void Call::restore_retries(wire::ReadyToSend& sending, Side from) const {
  sending.retries = request_.transitions.ready_to_send.attributes.retry_cnt;
  sending.rnr_retries = rnr_retries_[from];
}

/// The other program is disconnected only after its last completions, as on a direct connection.
void Call::on_host_lost(Side side, const CloseReason& reason) {
  if (state() < State::accepting) return abort(reason);
  close_leg(side);
  end(reason);
}

void Call::end(CloseReason reason) {
  if (state() >= State::closing) return;
  if (state() < State::accepting || !tables_.calls.has_pair(number_)) {
    return abort(std::move(reason));
  }
  enter(State::closing);
  note(std::move(reason));
  const bool is_planned = leg_exists_.client && leg_exists_.server;
  timer_.after(is_planned ? settings().close_timeout : pair_close_timeout, [this] { release(); });
}

void Call::on_pairs_closed() {
  if (state() == State::closing) release();
}

void Call::reject(const CloseReason& reason, const cm::PrivateData& data) {
  close_leg(caller_, data);
  abort(reason);
}

void Call::tear_down() {
  close_leg(caller_, rejection_for(close_reason()));
  close_leg(callee_);
  tables_.calls.remove(number_, request_.peer);
  detach();
  finish();
}

void Call::close_leg(Side side, const cm::PrivateData& rejection) {
  if (std::exchange(leg_exists_[side], false)) services_.cm.close_leg(leg_id(side), rejection);
}

}  // namespace ibrelay::kinds::tunnel
