#include "kinds/tunnel/relay/companion.hpp"

#include "control/session/qp_states.hpp"
#include "kinds/tunnel/relay/pair.hpp"
#include "kinds/tunnel/relay/tables.hpp"
#include "kinds/tunnel/relay/users.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

/// How long lanes wait for staging that does not move, before they get leases.
constexpr auto relief_delay = std::chrono::milliseconds(20);

}  // namespace

worker::CompanionCircuit::Shape Companion::shape_for(worker::Side from,
                                                     const config::Route& route) {
  return {from, route.window, settings_of(route).staging_size};
}

control::Cost Companion::cost(const config::Route& route) {
  control::Cost cost =
      control::cost_of(worker::CompanionCircuit::footprint(shape_for(worker::Side::client, route)));
  cost.connections = 0;
  return cost;
}

Companion::Companion(Origin origin, control::Ticket ticket, HostLink& link,
                     const wire::OpenCompanion& request, Template from_pair)
    : Session(origin, std::move(ticket)),
      tables_(Tables::of(*ticket_.route)),
      link_(&link),
      host_(link.host()),
      request_(request),
      template_(std::move(from_pair)),
      psn_(wire::random_psn()) {
  legs_.client = {host_.address, host_.relay_address, host_.port.device.str()};
  job_ = link.job_name();
  workers_[host_.side] = std::move(template_.worker);
}

Companion::~Companion() {
  // Only a relay that is being destroyed leaves a companion in use.
  for (Pair* user : users_) user->forget_companion(host_.side);
}

void Companion::start() {
  const auto make = [this] {
    worker::CompanionCircuit::Shape shape = shape_for(host_.side, settings());
    shape.acknowledges_each = request_.acknowledges_each != 0;
    const worker::SharedDomains domains = tables_.placements.domains_for(template_.ends);
    auto circuit = std::make_unique<worker::CompanionCircuit>(
        id_, std::move(template_.ends), domains, shape, [this] { on_shortage(); });
    near_ = circuit.get();
    return circuit;
  };
  build_circuit(make, [this] { connect(); });
}

void Companion::connect() {
  if (state() == State::closed) return;
  const wire::Path& path = template_.path;
  const wire::Retries retries = wire::companion_retries(
      {request_.timeout, request_.retries},
      control::ack_timeout_code(settings(), path.ack_timeout, path.is_infiniband()));
  try {
    wire::apply(near_->near_qp().get(),
                {wire::to_receive(path, request_.qp_number, psn_, 0,
                                  control::rnr_timer_code(settings().rnr_delay)),
                 wire::to_send(psn_, read_depth(near_->end(host_.side), request_.reads), retries)});
  } catch (const Error& error) {
    return abort({control::Reason::out_of_resources, error.what()});
  }
  enter(State::open);
  trace("companion open");
  timer_.after(settings().connect_timeout, [this] {
    if (users_.empty()) abort({disconnect_reason(host_.side)});
  });
  for_each_user(users_, [&](Pair& user) { user.on_companion_ready(host_.side); });
}

void Companion::on_shortage() {
  if (state() == State::closed) return;
  relief_timer_.after(relief_delay, [this] { near_->relieve(); });
}

void Companion::add_user(Pair& pair) {
  users_.insert(&pair);
  if (state() == State::open) pair.on_companion_ready(host_.side);
}

void Companion::remove_user(Pair& pair) {
  users_.erase(&pair);
  if (!users_.empty()) return;
  // The caller may be a destructor, so the rest waits for a later turn.
  timer_.at(now(), [this] {
    if (state() == State::closed) return leave_link();
    if (users_.empty()) abort({disconnect_reason(host_.side)});
  });
}

void Companion::end(control::CloseReason reason) {
  if (state() != State::open || users_.empty()) return abort(std::move(reason));
  enter(State::draining);
  note(reason);
  for_each_user(users_, [&](Pair& user) { user.end(reason); });
}

void Companion::on_link_lost(const control::CloseReason& reason) {
  link_ = nullptr;
  abort(reason);
}

void Companion::tear_down() {
  relief_timer_.cancel();
  if (users_.empty()) return leave_link();
  if (was_accepted()) {
    failed_by_relay_ = {true, true};
    near_->shut_down();
  }
  for_each_user(users_, [&](Pair& user) { user.on_companion_closed(host_.side, close_reason()); });
}

void Companion::leave_link() {
  if (HostLink* const link = std::exchange(link_, nullptr)) {
    link->send(wire::CompanionClosed{request_.id});
    tables_.companions.remove(*link, request_.id);
  }
  finish();
}

}  // namespace ibrelay::kinds::tunnel
