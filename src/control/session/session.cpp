#include "control/session/session.hpp"

#include "control/ports/device_limits.hpp"
#include "control/session/diagnosis.hpp"
#include "control/session/sessions.hpp"

namespace ibrelay::control {

using worker::Side;

Session::Session(Origin origin, Ticket ticket)
    : id_(origin.id),
      services_(origin.services),
      ticket_(std::move(ticket)),
      circuit_(services_.memory_helper),
      timer_(services_.timers),
      finished_(origin.finished),
      capture_(ticket_.route->capture),
      started_(now()) {
  ++ticket_.route->connections;
}

Session::~Session() {
  use_backend(nullptr);
  --ticket_.route->connections;
}

void Session::on(const worker::Event& event) {
  if (const auto* done = std::get_if<worker::Done>(&event)) {
    circuit_.on(*done, close_reason_);
  } else if (const auto* fault = std::get_if<worker::Fault>(&event)) {
    if (fault->is_flush() && failed_by_relay_[fault->side]) return;
    on_fault(fault->side, Diagnosis{settings(), totals()}.of(*fault));
  } else if (const auto* warning = std::get_if<worker::Warning>(&event)) {
    warning->once ? warn_once(warning->text) : warn(warning->text);
  } else if (const auto* datagram = std::get_if<worker::Captured>(&event)) {
    capture_->add(*datagram);
  } else if (!borrowers_.take(event)) {
    on_other(event);
  }
}

void Session::on(const ibv_async_event& event) {
  const worker::Circuit* circuit = circuit_.running();
  if (circuit == nullptr) return;
  const Side side = circuit->side_of(event.element.qp);
  on_fault(side, Diagnosis{settings(), totals()}.of(side, event.event_type));
}

Usage Session::usage() const {
  const worker::Circuit* circuit = circuit_.running();
  if (circuit == nullptr) return {};
  Usage usage{.backlog = circuit->backlog(now())};
  for (const Side side : worker::both_sides) {
    const Credits& credits = usage.credits[side] = circuit_.credits(side);
    const bool is_full = credits.window != 0 && credits.in_use == credits.window;
    usage.blocked[side] = is_full && state_name() == "open" ? 1 : 0;
    if (const auto* staging = circuit->staging(side)) {
      usage.staging_bytes += staging->bytes_in_use.get();
    }
  }
  return usage;
}

ConnectionStatus Session::status() const {
  return {.id = id_,
          .route = route_name(),
          .backend = backend_ ? backend_->settings.name : "",
          .state = state_name(),
          .age = now() - started_,
          .legs = legs_,
          .totals = totals(),
          .usage = usage(),
          .group = group_id(),
          .identity = identity_};
}

worker::PerSide<worker::End> Session::open_ends(const worker::PerSide<cm::Port>& ports,
                                                const worker::PerSide<QpTransition>& inits,
                                                Spread spread) {
  worker::PerSide<worker::End> ends;
  for (const Side side : worker::both_sides) {
    ends[side] = {.device = services_.devices.open(ports[side].device.str()), .init = inits[side]};
    const worker::Device& device = *ends[side].device;
    if (device.is_iwarp()) throw Error("open", EOPNOTSUPP, iwarp_refusal(device.name));
    ends[side].path = services_.data_paths.choose(device.name);
    if (device.locks_both_cqs()) spread = Spread::one_worker;
  }
  leases_ = {};
  Workers& workers = services_.workers;
  const PortName client = name_of(ports.client);
  const PortName server = name_of(ports.server);
  // One other connection may be only the side channel of a program that has a single busy one.
  const bool is_quiet = workers.legs_on({client, server}) <= 2;
  if (spread == Spread::two_workers || (spread == Spread::two_workers_while_quiet && is_quiet)) {
    leases_.client = workers.lease({client}, now());
    leases_.server = workers.lease({server}, now());
  } else {
    leases_.client = leases_.server = workers.lease({client, server}, now());
  }
  for (const Side side : worker::both_sides) ends[side].handle = leases_[side].get();
  return ends;
}

void Session::warn(const std::string& text) const {
  services_.events.warning(text, {{"id", id_}, {"route", route_name()}});
}

void Session::warn_once(const std::string& text) const {
  if (ticket_.route->warnings_given.insert(text).second) warn(text);
}

void Session::trace(std::string_view step) const {
  log::Fields fields{
      {"id", id_}, {"route", route_name()}, {"client", legs_.client.peer.to_string()}};
  if (backend_) fields.push_back({"server", legs_.server.peer.to_string()});
  services_.log.debug(step, fields);
}

void Session::use_backend(std::shared_ptr<Backend> backend) {
  if (backend_) {
    --backend_->connections;
    if (--listing_at_backend_->second.connections == 0)
      backend_->clients.erase(listing_at_backend_);
  }
  backend_ = std::move(backend);
  if (backend_) {
    ++backend_->connections;
    listing_at_backend_ = backend_->clients.try_emplace(client_host()).first;
    ++listing_at_backend_->second.connections;
    listing_at_backend_->second.last_connect = now();
  }
}

void Session::backend_answered() {
  if (backend_->note_answer()) services_.events.backend_up(route_name(), backend_->settings.name);
}

void Session::backend_failed(const std::string& why) {
  if (backend_->note_failure(why, now())) {
    services_.events.backend_down(route_name(), backend_->settings.name, why);
  }
}

void Session::count_rejection(const Address& client, const CloseReason& reason) const {
  services_.sessions.count_rejection(*ticket_.route, client, reason);
}

void Session::note(CloseReason reason) {
  if (!close_reason_ || reason.explains_more_than(*close_reason_))
    close_reason_ = std::move(reason);
}

void Session::finish(bool was_accepted) {
  timer_.cancel();
  rnr_tuner_.stop();
  borrowers_.stop();
  failed_by_relay_ = {true, true};
  circuit_.retire([this, was_accepted] {
    if (was_accepted) record_close();
    finished_.push_back(id_);
  });
}

void Session::record_close() const {
  const ConnectionStatus last = status();
  const CloseReason reason = close_reason();
  const bool abnormal = !is_orderly(reason.code) || last.totals.undelivered() != 0;
  Route& route = *ticket_.route;
  ++route.closes[reason.code];
  if (abnormal) ++route.abnormal_closes;
  route.closed_totals += last.totals;
  constexpr std::size_t most_departed = 256;
  if (route.closed_by_client.size() > 2 * route.admitted + most_departed) {
    std::erase_if(route.closed_by_client, [&route](const auto& entry) {
      return !route.admitted_by_client.contains(entry.first.first);
    });
  }
  route.closed_by_client[{client_host(), last.backend}].add(last.totals);
  services_.events.closed(last, reason, abnormal);
}

}  // namespace ibrelay::control
