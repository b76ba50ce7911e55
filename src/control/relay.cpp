#include "control/relay.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "config/changes.hpp"
#include "control/route_ports.hpp"

namespace ibrelay::control {
namespace {

/// How long the start waits for backends' paths and checks. Clients are served meanwhile.
constexpr auto start_timeout = std::chrono::milliseconds(1600);

config::Config require_room(config::Config config, const os::Host& host) {
  const std::string shortage = explain_shortage(config, host);
  if (!shortage.empty()) throw std::runtime_error(shortage);
  return config;
}

std::set<cm::ListenPoint> all_listen_points(const config::Config& config) {
  std::set<cm::ListenPoint> points;
  for (const config::Route& route : config.routes) {
    for (const cm::ListenPoint& point : listen_points(route)) points.insert(point);
  }
  return points;
}

}  // namespace

Relay::Relay(config::Config config, Environment environment)
    : config_(require_room(std::move(config), environment.host)),
      environment_(std::move(environment)),
      started_(environment_.clock.now()),
      runtime_(environment_.clock, environment_.log, environment_.launch),
      cm_(environment_.cm, environment_.first_own_number),
      ports_{{runtime_.watches, [this](const auto&... event) { on(event...); }},
             {config_.data_path, runtime_.timers, environment_.log},
             {config_, environment_.host.cpus, runtime_.watches, environment_.launch,
              [this](const worker::Report& report) { on(report); }}},
      file_helper_("files", runtime_.watches, environment_.launch),
      resolver_(runtime_.timers, runtime_.watches, runtime_.events, environment_.launch),
      routes_(resolver_, file_helper_, environment_.log),
      memory_(runtime_, routes_),
      services_{runtime_, cm_, ports_, memory_, sessions_, listeners_},
      sessions_(services_, routes_),
      listeners_(services_),
      drains_(runtime_.timers, routes_, memory_.admission, sessions_),
      paths_(runtime_, cm_, ports_, routes_),
      checks_(runtime_, cm_, ports_.devices, routes_),
      start_deadline_(runtime_.timers),
      retire_deadline_(runtime_.timers),
      stop_deadline_(runtime_.timers) {
  // Every turn reads the connection manager's events, so its descriptor need only wake the loop.
  runtime_.watches.add(environment_.cm.fd(), [] {});
  runtime_.watches.add(posted_wakeup_.fd(), [this] { run_posted(); });
  sessions_.on_removal = [this](const Session& session) {
    if (status_collector_) status_collector_->note_removal(session);
  };
  configure_routes();
  inherit(environment_.inherited, config_, routes_, started_);
  sessions_.rate_limits().configure(config_.routes);
  listeners_.keep(all_listen_points(config_));
  paths_.check();
  checks_.restart();
  start_deadline_.after(start_timeout, [] {});
}

Relay::~Relay() {
  // No thread may be using a circuit when the sessions destroy it.
  ports_.workers.stop();
  memory_.helper.stop();
  file_helper_.stop();
  resolver_.stop();
}

void Relay::configure_routes() {
  routes_.configure(config_.routes);
  memory_.admission.configure(limits_of(config_, environment_.host));
  routes_.prune();
}

os::TimePoint Relay::turn(const os::Clock& /*clock*/) {
  runtime_.watches.serve();
  const bool more_events = read_cm_events();
  runtime_.timers.fire();
  sessions_.tidy();
  advance_status();
  if (phase_ < Phase::retiring) sessions_.keep_standing_sessions();
  if (phase_ == Phase::starting) advance_start();
  if (phase_ == Phase::retiring && sessions_.empty() && memory_.quarantine.empty()) stop();
  if (phase_ == Phase::stopping) advance_stop();
  if (more_events || !status_requests_.empty()) return os::at_once;
  return std::min(runtime_.timers.due(), environment_.cm.due());
}

void Relay::post(std::function<void()> action) {
  const std::scoped_lock lock(posted_mutex_);
  posted_.push_back(std::move(action));
  posted_wakeup_.ring();
}

void Relay::run_posted() {
  std::unique_lock lock(posted_mutex_);
  posted_wakeup_.clear();
  const std::vector<std::function<void()>> actions = std::exchange(posted_, {});
  lock.unlock();
  for (const auto& action : actions) {
    // Remove finished sessions first, so that no action sees one that is already counted as closed.
    sessions_.tidy();
    action();
  }
}

bool Relay::read_cm_events() {
  constexpr int most_in_one_turn = 64;
  for (int count = 0; count < most_in_one_turn; ++count) {
    const std::optional<cm::Event> event = environment_.cm.receive();
    if (!event) return false;
    on(*event);
  }
  return true;
}

void Relay::on(const cm::Event& event) {
  if (const auto* request = std::get_if<cm::Requested>(&event)) {
    if (phase_ >= Phase::stopping) return cm_.close_leg(request->leg);
    // Read the workers' reports first. One may carry the name of the group that this connection
    // joins.
    ports_.workers.collect();
    sessions_.on(*request);
  } else if (cm_.on(event)) {
    return;
  } else if (const std::optional<cm::LegId> leg = cm::leg_of(event)) {
    if (checks_.on(event)) return;
    if (Session* session = sessions_.find(leg->connection)) session->on(event);
  } else if (const auto* removed = std::get_if<cm::DeviceRemoved>(&event)) {
    environment_.log.warning("device removed", {{"device", removed->device.str()}});
    lose_device(removed->device.str());
    if (removed->last) fail("the last RDMA device is being removed; restart when one is back");
  } else if (const auto* superseded = std::get_if<cm::Superseded>(&event)) {
    retire(*superseded);
  } else if (const auto* offer = std::get_if<cm::SocketOffered>(&event)) {
    listeners_.on(*offer);
  } else {
    if (const auto* up = std::get_if<cm::Listening>(&event)) {
      listeners_.on(*up);
      // A start or a reload brings up many listeners, and starts their workers when it ends.
      const bool is_late = takes_clients() && !reload_;
      if (is_late && !is_socket(up->point.transport)) start_workers_of(up->port);
    }
    if (const auto* down = std::get_if<cm::NotListening>(&event)) listeners_.on(*down);
    advance_reload();
  }
}

void Relay::on(const worker::Report& report) {
  if (Session* session = sessions_.find(report.connection)) session->on(report.event);
}

void Relay::on(const std::string& device, const ibv_async_event& event, std::uint64_t connection) {
  const auto port = [&] { return fmt::format("{}:{}", device, event.element.port_num); };
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      if (Session* session = sessions_.find(connection)) session->on(event);
      break;
    // Connections are left alone. Retries carry them over a short outage, and keepalive probes end
    // them after a long one.
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
      runtime_.events.warning(event.event_type == IBV_EVENT_PORT_ERR ? "port down" : "port up",
                              {{"port", port()}});
      paths_.mark_all_stale();
      if (event.event_type == IBV_EVENT_PORT_ACTIVE) ports_.data_paths.on_port_up(device);
      break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      environment_.log.error(
          "device failed", {{"device", device}, {"detail", ibv_event_type_str(event.event_type)}});
      lose_device(device);
      break;
    default: break;
  }
}

void Relay::lose_device(const std::string& device) {
  sessions_.for_each([&](Session& session) { session.lose_device(device); });
  memory_.quarantine.release_device(device);
  // Restart the health checks, because one that is under way may hold the device open.
  if (phase_ < Phase::retiring) checks_.restart();
  ports_.devices.forget(device);
  ports_.data_paths.forget(device);
  paths_.mark_all_stale();
}

bool Relay::all_routes_up() const {
  return listeners_.all_up() && std::ranges::all_of(routes_.standing(), [this](const auto& route) {
           return route->standing.is_open || memory_.admission.is_standing_route_drained(*route);
         });
}

std::string Relay::check_config(const config::Config& next, const Handover& before) {
  std::string error = check_devices(next.routes, routes_, listeners_, ports_.devices);
  if (!error.empty()) return error;
  return check_change(before, next, listeners_, environment_.own_addresses(),
                      limits_of(next, environment_.host));
}

Handover Relay::handover() const {
  return handover_of(config_, routes_, listeners_, environment_.own_addresses());
}

void Relay::advance_start() {
  if (const auto failure = listeners_.fatal_error(); failure && !reload_) return fail(*failure);
  if (const auto& failure = paths_.fatal_error()) return fail(*failure);
  if (!has_started_) {
    if (start_deadline_.is_set() && paths_.has_backlog()) return;
    // A name may have been resolved since the last turn.
    paths_.check_untried();
    const bool knows_backends = paths_.all_tried() && checks_.all_tried();
    if ((start_deadline_.is_set() && !knows_backends) || !listeners_.all_answered()) return;
    std::string error = check_config(config_, environment_.inherited);
    if (!error.empty()) return fail(std::move(error));
    has_started_ = true;
    start_listeners_workers();
  }
  if (!all_routes_up() || ports_.data_paths.is_starting()) return;
  phase_ = Phase::running;
  announce();
}

/// Status lists a port only once it has a worker, so that must not wait for the port's first
/// client.
void Relay::start_workers_of(const cm::Port& listened_on) {
  if (listened_on.number != 0) return ports_.workers.start(name_of(listened_on));
  for (const PortName& port : usable_ports(ports_.devices)) ports_.workers.start(port);
}

void Relay::start_listeners_workers() {
  bool has_wildcard = false;
  for (const auto& [point, listener] : listeners_.all()) {
    if (is_socket(point.transport) || !listener.up) continue;
    if (listener.port.number == 0 && std::exchange(has_wildcard, true)) continue;
    start_workers_of(listener.port);
  }
}

void Relay::announce() {
  std::vector<std::string> workers;
  for (const WorkerStatus& worker : ports_.workers.status()) {
    workers.push_back(fmt::format("{}:{} on CPU {}", worker.device, worker.port, worker.cpu));
  }
  const Reserves reserves(config_, memory_.admission.limits());
  std::vector<std::string> routes;
  for (const config::Route& route : config_.routes) {
    std::vector<std::string> backends;
    for (const config::Backend& backend : route.backends) {
      backends.push_back(backend.endpoint.to_string());
    }
    if (const config::Endpoint* second = route.kind->second_listen(route)) {
      backends.push_back(second->to_string());
    }
    const Fit room = fit(route, reserves.left_for(route));
    const std::string listen = route.listen.to_string();
    routes.push_back(fmt::format("{}{} -> {} ({}, {} connections fit, limited by {})",
                                 route.name == listen ? "" : route.name + ": ", listen,
                                 fmt::join(backends, " "), route.protocol_name(), room.connections,
                                 room.limited_by));
  }
  environment_.log.info("ready", {{"workers", fmt::format("{}", fmt::join(workers, ", "))},
                                  {"routes", fmt::format("{}", fmt::join(routes, "; "))}});
}

void Relay::reload(config::Config config, std::function<void(ReloadResult)> done) {
  if (phase_ >= Phase::stopping) return done({"the relay is stopping"});
  if (reload_) return done({"another reload is under way; try again"});
  if (std::string shortage = explain_shortage(config, environment_.host); !shortage.empty()) {
    return done({std::move(shortage)});
  }
  // The old listeners stay until the new ones are known to work, unless they hold the same port.
  std::set<cm::ListenPoint> both = all_listen_points(config);
  std::map<std::pair<cm::Transport, std::uint16_t>, bool> has_wildcard;
  for (const cm::ListenPoint& point : both) {
    has_wildcard[{point.transport, point.address.port()}] |= point.address.is_wildcard();
  }
  for (const cm::ListenPoint& old : all_listen_points(config_)) {
    const auto port = has_wildcard.find({old.transport, old.address.port()});
    const bool clashes = port != has_wildcard.end() && (port->second || old.address.is_wildcard());
    if (!clashes) both.insert(old);
  }
  reload_ = {std::move(config), std::move(done), handover()};
  listeners_.keep(both);
  advance_reload();
}

void Relay::advance_reload() {
  if (!reload_ || !listeners_.all_answered()) return;
  Reload reload = std::move(*reload_);
  reload_.reset();
  ReloadResult result{listeners_.fatal_error().value_or("")};
  if (result.error.empty()) result.error = check_config(reload.config, reload.before);
  if (result.error.empty()) {
    result.needs_restart = config::keep_fixed_settings(reload.config, config_);
    config_ = std::move(reload.config);
    environment_.log.configure(config_.log);
    configure_routes();
    if (sessions_.rate_limits().configure(config_.routes)) {
      sessions_.for_each([](Session& session) { session.apply_rate_limits(); });
    }
    if (phase_ < Phase::retiring) {
      sessions_.end_outdated_standing_sessions();
      paths_.check_untried();
      checks_.restart();
    }
  }
  listeners_.keep(all_listen_points(config_));
  if (takes_clients()) start_listeners_workers();
  reload.done(std::move(result));
}

bool Relay::close(std::uint64_t id) {
  Session* session = sessions_.find(id);
  if (session != nullptr) session->end({Reason::closed_by_operator});
  return session != nullptr;
}

void Relay::retire(const cm::Superseded& superseded) {
  if (superseded.deadline) close_within(*superseded.deadline);
  if (phase_ >= Phase::retiring) return;
  phase_ = Phase::retiring;
  superseded_ = true;
  listeners_.hand_over();
  paths_.stop();
  checks_.stop();
  ports_.workers.hand_over();
  sessions_.for_each([](Session& session) { session.hand_over(); });
}

void Relay::close_within(os::Duration deadline) {
  if (runtime_.timers.now() + deadline >= retire_at_) return;
  retire_at_ = runtime_.timers.now() + deadline;
  drains_.close_within({}, deadline, {Reason::stopped});
  retire_deadline_.at(retire_at_, [this] { stop(); });
}

void Relay::stop() {
  if (phase_ >= Phase::stopping) return;
  phase_ = Phase::stopping;
  if (reload_) std::exchange(reload_, std::nullopt)->done({"the relay is stopping"});
  listeners_.keep({});
  paths_.stop();
  checks_.stop();
  sessions_.address_checks().stop();
  sessions_.for_each([](Session& session) { session.end({Reason::stopped}); });
  stop_deadline_.after(config_.stop_timeout, [this] {
    sessions_.for_each([](Session& session) {
      session.abort({Reason::stop_timeout, "it was still busy when stop_timeout ran out"});
    });
  });
  // Wake the loop, because the caller may be outside turn() and the stop must advance at once.
  posted_wakeup_.ring();
}

void Relay::advance_stop() {
  const bool out_of_time = !stop_deadline_.is_set();
  const bool settled =
      !cm_.has_closing_legs() && file_helper_.is_idle() && status_requests_.empty();
  if (!sessions_.empty() || !(settled || out_of_time)) return;
  memory_.quarantine.clear();
  phase_ = Phase::stopped;
  if (!failure_ && !superseded_) environment_.log.info("stopped");
}

void Relay::fail(std::string failure) {
  if (!failure_) failure_ = std::move(failure);
  stop();
}

std::string Relay::not_ready_reason() const {
  if (phase_ >= Phase::stopping) return "it is stopping";
  if (phase_ == Phase::retiring) return "a new engine has taken over";
  if (memory_.admission.draining) return "it is drained";
  if (!has_started_) return "it is starting";
  std::string reason = Readiness{listeners_, ports_.devices}.of(routes_);
  return reason.empty() && phase_ == Phase::starting ? "it is starting" : reason;
}

Status Relay::memory_status() const {
  const Admission& admission = memory_.admission;
  return {.limits = admission.limits(),
          .used = admission.used(),
          .set_aside = admission.budget().needed() - admission.used().memory};
}

StatusCollector Relay::begin_status(bool with_connections) const {
  Status status = memory_status();
  status.draining = memory_.admission.draining;
  status.stopping = phase_ >= Phase::stopping;
  status.uptime = runtime_.timers.now() - started_;
  status.workers = ports_.workers.status();
  status.not_ready_reason = not_ready_reason();
  status.ready = status.not_ready_reason.empty();
  for (WorkerStatus& worker : status.workers) {
    worker.data_path = queues::name_of(ports_.data_paths.in_use(worker.device));
  }
  status.drained_clients = drains_.drained_clients();
  status.limited_clients = runtime_limits_.all();
  status.client_metrics = config_.client_metrics.value_or(0);
  return {std::move(status), sessions_, Readiness{listeners_, ports_.devices},
          Reserves(config_, memory_.admission.limits()), with_connections};
}

Status Relay::status(bool with_connections) const {
  StatusCollector collector = begin_status(with_connections);
  collector.advance(SIZE_MAX);
  return collector.take();
}

void Relay::collect_status(bool with_connections, std::function<void(Status)> done) {
  status_requests_.push_back({with_connections, std::move(done)});
  // Wake the loop, because the caller may be outside turn().
  posted_wakeup_.ring();
}

void Relay::advance_status() {
  constexpr std::size_t entries_in_one_turn = 128;
  if (status_requests_.empty()) return;
  if (!status_collector_) {
    status_collector_.emplace(begin_status(status_requests_.front().with_connections));
  }
  if (!status_collector_->advance(entries_in_one_turn)) return;
  status_requests_.front().done(status_collector_->take());
  status_requests_.pop_front();
  status_collector_.reset();
}

}  // namespace ibrelay::control
