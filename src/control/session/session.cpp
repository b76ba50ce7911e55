#include "control/session/session.hpp"

#include "base/os/assert.hpp"
#include "control/ports/device_limits.hpp"
#include "control/session/diagnosis.hpp"
#include "control/session/sessions.hpp"

namespace ibrelay::control {

using worker::Side;

namespace {

std::string_view name_in_status(Session::State state) {
  using enum Session::State;
  if (state == waiting) return "waiting";
  if (state == open) return "open";
  return state < open ? "connecting" : "closing";
}

}  // namespace

Session::Session(Origin origin, Ticket ticket)
    : id_(origin.id),
      services_(origin.services),
      ticket_(std::move(ticket)),
      circuit_(services_.memory.helper),
      timer_(services_.runtime.timers),
      finished_(origin.finished),
      capture_(ticket_.route->capture),
      started_(now()) {
  ++ticket_.route->connections;
}

Session::~Session() {
  use_backend(nullptr);
  --ticket_.route->connections;
}

void Session::begin() {
  if (state_ != State::waiting) return;
  enter(State::connecting);
  start();
}

void Session::enter(State next) {
  IBRELAY_ASSERT(next > state_);
  state_ = next;
  if ((next != State::accepting && next != State::open) || std::exchange(was_accepted_, true)) {
    return;
  }
  ++ticket_.route->accepted;
  if (backend_) ++backend_->accepted;
  apply_rate_limits();
}

void Session::abort(CloseReason reason) {
  if (state_ == State::closed) return;
  note(std::move(reason));
  release();
}

void Session::release() {
  if (state_ == State::closed) return;
  enter(State::closed);
  timer_.cancel();
  count_rejection();
  tear_down();
}

void Session::lose_device(const std::string& device) {
  if (legs_.client.device == device || legs_.server.device == device) abort(device_lost(device));
}

bool Session::apply_rate_limits() {
  const worker::Circuit* circuit = circuit_.running();
  if (!was_accepted_ || state_ > State::open || circuit == nullptr) return false;
  if (!circuit->obeys_rate_limits()) return false;
  RateLimits& limits = services_.sessions.rate_limits();
  const ClientRates rates = limits.rates_of(route(), client_host(), client_nqn());
  rate_limits_ = route().settings->rate_limits;
  rate_limits_.max_bandwidth_per_client = rates.bytes.per_second;
  rate_limits_.max_rate_per_client = rates.messages.per_second;
  const bool was_paced = std::exchange(is_paced_, limits.paces(route(), rates));
  if (was_paced || is_paced_) {
    limits.apply(*circuit, route(), client_host(), rates);
    rnr_tuner_.start(rate_limits_);
  }
  return true;
}

void Session::on(const worker::Event& event) {
  if (const auto* done = std::get_if<worker::Done>(&event)) {
    circuit_.on(*done, close_reason_);
  } else if (const auto* fault = std::get_if<worker::Fault>(&event)) {
    if (fault->is_flush() && failed_by_relay_[fault->side]) return;
    on_fault(fault->side, Diagnosis{settings(), totals()}.of(*fault));
  } else if (const auto* request = std::get_if<worker::LeaseRequest>(&event)) {
    if (!has_stopped_leases_) on(*request);
  } else if (const auto* returned = std::get_if<worker::LeaseReturned>(&event)) {
    if (!has_stopped_leases_) leases_[returned->from]->on_returned();
  } else if (const auto* callback = std::get_if<worker::Callback>(&event)) {
    (*callback)();
  } else {
    on_comm_established();
  }
}

void Session::on(const worker::LeaseRequest& request) {
  std::unique_ptr<Lease>& lease = leases_[request.from];
  if (!lease) {
    lease = make_lease({services_.runtime.timers, services_.memory.helper,
                        services_.memory.admission, ticket_, *circuit_.running(), request.from,
                        [this](CloseReason reason) { abort(std::move(reason)); }});
  }
  lease->on(request);
}

void Session::stop_leases() {
  has_stopped_leases_ = true;
  for (const Side from : worker::both_sides) {
    if (leases_[from]) leases_[from]->stop();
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
    usage.blocked[side] = is_full && state_ == State::open ? 1 : 0;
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
          .state = name_in_status(state_),
          .age = now() - started_,
          .legs = legs_,
          .totals = totals(),
          .usage = usage(),
          .group = group_id(),
          .identity = identity_,
          .job = job_,
          .max_bandwidth = rate_limits_.max_bandwidth_per_client,
          .max_rate = rate_limits_.max_rate_per_client};
}

worker::PerSide<worker::End> Session::open_ends(const worker::PerSide<cm::Port>& ports,
                                                const worker::PerSide<QpTransition>& inits,
                                                Spread spread) {
  worker::PerSide<worker::End> ends;
  for (const Side side : worker::both_sides) {
    ends[side] = {.device = services_.ports.devices.open(ports[side].device.str()),
                  .init = inits[side]};
    const worker::Device& device = *ends[side].device;
    if (device.is_iwarp()) throw Error("open", EOPNOTSUPP, iwarp_refusal(device.name));
    ends[side].path = services_.ports.data_paths.choose(device.name);
    if (device.locks_both_cqs()) spread = Spread::one_worker;
  }
  workers_ = {};
  Workers& workers = services_.ports.workers;
  const PortName client = name_of(ports.client);
  const PortName server = name_of(ports.server);
  // The ports still count as quiet with one other connection, which may be only the control channel
  // of a program that has a single busy one.
  const bool is_quiet = workers.legs_on({client, server}) <= 2;
  if (spread == Spread::two_workers || (spread == Spread::two_workers_while_quiet && is_quiet)) {
    workers_.client = workers.assign({client}, now());
    workers_.server = workers.assign({server}, now());
  } else {
    workers_.client = workers_.server = workers.assign({client, server}, now());
  }
  for (const Side side : worker::both_sides) ends[side].handle = workers_[side].get();
  return ends;
}

void Session::build_circuit(const std::function<std::unique_ptr<worker::Circuit>()>& make,
                            std::function<void()> then) {
  const auto fail = [this](const Error& error) { abort({Reason::out_of_resources, error.what()}); };
  try {
    circuit_.build(make(), std::move(then), fail);
  } catch (const Error& error) {
    fail(error);
  }
}

void Session::expire_when_idle(os::Duration timeout,
                               const std::function<std::uint64_t()>& count_traffic,
                               std::uint64_t last_count, os::Duration idle_for) {
  if (idle_for >= timeout) return end({Reason::idle});
  constexpr int checks_per_timeout = 4;
  timer_.after(timeout / checks_per_timeout, [=, this, since = now() - idle_for] {
    const std::uint64_t count = count_traffic();
    expire_when_idle(timeout, count_traffic, count,
                     count == last_count ? now() - since : os::Duration());
  });
}

worker::CaptureSink Session::capture_sink() const {
  if (!capture_) return {};
  // The sink must not own the capture, since a helper thread destroys the circuit.
  return {capture_->room(), [file = capture_.get()](const auto& datagram) { file->add(datagram); }};
}

void Session::warn(const std::string& text) const {
  services_.runtime.events.warning(text, {{"id", id_}, {"route", route_name()}});
}

void Session::warn_once(const std::string& text) const {
  if (ticket_.route->warnings_given.insert(text).second) warn(text);
}

void Session::trace(std::string_view step) const {
  log::Fields fields{
      {"id", id_}, {"route", route_name()}, {"client", legs_.client.peer.to_string()}};
  if (backend_) fields.push_back({"server", legs_.server.peer.to_string()});
  services_.runtime.log.debug(step, fields);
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
  if (backend_->note_answer())
    services_.runtime.events.backend_up(route_name(), backend_->settings.name);
}

void Session::backend_failed(const std::string& why) {
  if (backend_->note_failure(why, now())) {
    services_.runtime.events.backend_down(route_name(), backend_->settings.name, why);
  }
}

void Session::count_rejection() {
  if (was_accepted_ || !close_reason_ || !is_rejection(*close_reason_)) return;
  if (std::exchange(was_counted_, true)) return;
  services_.sessions.count_rejection(*ticket_.route, requester(), *close_reason_);
}

void Session::note(CloseReason reason) {
  if (!close_reason_ || reason.explains_more_than(*close_reason_))
    close_reason_ = std::move(reason);
}

void Session::finish() {
  rnr_tuner_.stop();
  stop_leases();
  failed_by_relay_ = {true, true};
  circuit_.retire([this] {
    if (was_accepted_) record_close();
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
  // A pruning may find little to remove, as a client has an entry for each backend that it has
  // used. So it also waits for enough closes to pay for it.
  const std::size_t listed = route.closed_by_client.size();
  if (2 * ++route.closes_since_pruning >= listed && listed > 2 * route.admitted + most_departed) {
    route.closes_since_pruning = 0;
    std::erase_if(route.closed_by_client, [&route](const auto& entry) {
      return !route.admitted_by_client.contains(entry.first.first);
    });
  }
  route.closed_by_client[{client_host(), last.backend}].add(last.totals);
  services_.runtime.events.closed(last, reason, abnormal);
}

}  // namespace ibrelay::control
