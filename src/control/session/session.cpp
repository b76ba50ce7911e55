#include "control/session/session.hpp"

#include "control/ports/device_limits.hpp"
#include "control/session/diagnosis.hpp"
#include "control/session/sessions.hpp"

namespace ibrelay::control {

using datapath::Side;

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

void Session::on(const datapath::Event& event) {
  if (const auto* done = std::get_if<datapath::Done>(&event)) {
    circuit_.on(*done, ending_);
  } else if (const auto* fault = std::get_if<datapath::Fault>(&event)) {
    if (fault->is_flush() && failed_by_relay_[fault->side]) return;
    on_fault(fault->side, Diagnosis{settings(), totals()}.of(*fault));
  } else if (const auto* warning = std::get_if<datapath::Warning>(&event)) {
    warning->once ? warn_once(warning->text) : warn(warning->text);
  } else if (const auto* datagram = std::get_if<datapath::Captured>(&event)) {
    capture_->add(*datagram);
  } else if (!borrowers_.take(event)) {
    on_other(event);
  }
}

void Session::on(const ibv_async_event& event) {
  const datapath::Circuit* circuit = circuit_.running();
  if (circuit == nullptr) return;
  const Side side = circuit->side_of(event.element.qp);
  on_fault(side, Diagnosis{settings(), totals()}.of(side, event.event_type));
}

Holdings Session::holdings() const {
  const datapath::Circuit* circuit = circuit_.running();
  if (circuit == nullptr) return {};
  Holdings held{.backlog = circuit->backlog(now())};
  for (const Side side : datapath::both_sides) {
    const Credits& credits = held.credits[side] = circuit_.credits(side);
    const bool is_full = credits.window != 0 && credits.in_use == credits.window;
    held.blocked[side] = is_full && state_name() == "open" ? 1 : 0;
    if (const auto* staging = circuit->staging(side)) {
      held.staging_bytes += staging->bytes_in_use.get();
    }
  }
  return held;
}

ConnectionStatus Session::status() const {
  return {.id = id_,
          .route = route_name(),
          .backend = backend_ ? backend_->settings.name : "",
          .state = state_name(),
          .age = now() - started_,
          .legs = legs_,
          .totals = totals(),
          .held = holdings(),
          .group = group_id(),
          .identity = identity_};
}

datapath::PerSide<datapath::End> Session::open_ends(const datapath::PerSide<cm::Port>& ports,
                                                    const datapath::PerSide<QpTransition>& inits,
                                                    Spread spread) {
  datapath::PerSide<datapath::End> ends;
  for (const Side side : datapath::both_sides) {
    ends[side] = {.device = services_.devices.open(ports[side].device.str()), .init = inits[side]};
    const datapath::Device& device = *ends[side].device;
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
  for (const Side side : datapath::both_sides) ends[side].handle = leases_[side].get();
  return ends;
}

void Session::warn(const std::string& text) const {
  services_.journal.warning(text, {{"id", id_}, {"route", route_name()}});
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
  if (backend_->note_answer()) services_.journal.backend_up(route_name(), backend_->settings.name);
}

void Session::backend_failed(const std::string& why) {
  if (backend_->note_failure(why, now())) {
    services_.journal.backend_down(route_name(), backend_->settings.name, why);
  }
}

void Session::count_rejection(const Address& client, const Ending& ending) const {
  services_.sessions.count_rejection(*ticket_.route, client, ending);
}

void Session::note(Ending ending) {
  if (!ending_ || ending.explains_more_than(*ending_)) ending_ = std::move(ending);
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
  const Ending ending = noted_ending();
  const bool abnormal = !is_orderly(ending.reason) || last.totals.undelivered() != 0;
  Route& route = *ticket_.route;
  ++route.closes[ending.reason];
  if (abnormal) ++route.abnormal_closes;
  route.closed_totals += last.totals;
  constexpr std::size_t most_departed = 256;
  if (route.closed_by_client.size() > 2 * route.admitted + most_departed) {
    std::erase_if(route.closed_by_client, [&route](const auto& entry) {
      return !route.admitted_by_client.contains(entry.first.first);
    });
  }
  route.closed_by_client[{client_host(), last.backend}].add(last.totals);
  services_.journal.closed(last, ending, abnormal);
}

}  // namespace ibrelay::control
