#include "control/session/sessions.hpp"

namespace ibrelay::control {
namespace {

/// The limit on connects in progress is for each route, so that one silent backend cannot hold up
/// other routes.
constexpr std::uint32_t most_setting_up = 64;

}  // namespace

void Sessions::on(const cm::Requested& request) {
  const std::shared_ptr<Route> route = routes_.listening_at(request.point);
  if (!route) return services_.cm.close_leg(request.leg);

  reap();
  std::variant<Ticket, Refusal> verdict =
      admission_.admit(route, request, services_.runtime.timers.now());
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    count_rejection(*route, request.peer, refusal->reason);
    return services_.cm.close_leg(request.leg, refusal->private_data);
  }
  const Session::Origin origin{request.leg.connection, services_, finished_};
  sessions_[origin.id] =
      kind_of(*route->settings).make_session(origin, std::get<Ticket>(std::move(verdict)), request);
  const auto go_on = [this, route, id = origin.id](const AddressChecks::Verdict& found) {
    Session* session = find(id);
    if (session == nullptr) return;
    if (found.denial) return session->end(*found.denial);
    if (found.path) session->note_client_path(*found.path);
    if (route->waiting.empty()) queued_routes_.push_back(route);
    route->waiting.push_back(id);
  };
  if (!needs_address_check(request, *route->settings)) return go_on({});
  address_checks_.check(request, route->settings->connect_timeout / 2, go_on);
}

std::optional<CloseReason> Sessions::start(const std::shared_ptr<Route>& route,
                                           const Address& client, Cost cost, const Maker& make,
                                           DuringDrain during_drain) {
  std::variant<Ticket, Refusal> verdict = admission_.admit_unrequested(
      route, client.with_port(0), {cost, {}, during_drain}, services_.runtime.timers.now());
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    return count_rejection(*route, client, refusal->reason);
  }
  const Session::Origin origin{services_.cm.new_session_id(), services_, finished_};
  sessions_[origin.id] = make(origin, std::get<Ticket>(std::move(verdict)));
  sessions_[origin.id]->begin();
  return std::nullopt;
}

std::optional<CloseReason> Sessions::start_client(const std::shared_ptr<Route>& route,
                                                  const Address& client, const Maker& make) {
  if (const std::optional<CloseReason> denial = denial_of(client, *route->settings)) {
    return count_rejection(*route, client, *denial);
  }
  return start(route, client, cost_per_client(*route->settings), make);
}

CloseReason Sessions::count_rejection(Route& route, const Address& client, CloseReason reason) {
  ++route.rejections[reason.code];
  services_.runtime.events.rejected(route.settings->name, client, reason);
  return reason;
}

Session* Sessions::find(std::uint64_t id) const {
  const auto found = sessions_.find(id);
  return found != sessions_.end() ? found->second.get() : nullptr;
}

const Session* Sessions::first_from(std::uint64_t id) const {
  const auto found = sessions_.lower_bound(id);
  return found != sessions_.end() ? found->second.get() : nullptr;
}

void Sessions::tidy() {
  begin_waiting();
  reap();
  if (std::exchange(has_route_to_prune_, false)) routes_.prune();
}

void Sessions::begin_waiting() {
  for (const std::shared_ptr<Route>& route : queued_routes_) {
    if (services_.ports.data_paths.is_starting()) break;
    for (; !route->waiting.empty() && route->setting_up < most_setting_up;
         route->waiting.pop_front()) {
      if (Session* session = find(route->waiting.front())) session->begin();
    }
  }
  queued_routes_.remove_if([](const auto& route) { return route->waiting.empty(); });
}

void Sessions::end_outdated_standing_sessions() {
  for (const std::uint64_t id : standing_) {
    Session& session = *sessions_.at(id);
    if (session.route().removed || session.settings() != *session.route().settings) {
      session.end({Reason::stopped, "a reload changed its route"});
    }
  }
}

void Sessions::keep_standing_sessions() {
  os::TimePoint next_attempt = os::never;
  for (const std::shared_ptr<Route>& route : routes_.standing()) {
    if (admission_.is_standing_route_drained(*route)) continue;
    if (route->connections == 0 && services_.runtime.timers.now() >= route->standing.next_attempt) {
      start_standing_session(route);
    }
    if (route->connections == 0)
      next_attempt = std::min(next_attempt, route->standing.next_attempt);
  }
  // The timer need only bring about a turn, which calls this again.
  if (next_attempt != os::never) standing_retry_.at(next_attempt, [] {});
}

void Sessions::start_standing_session(const std::shared_ptr<Route>& route) {
  route->standing.next_attempt = services_.runtime.timers.now() + std::chrono::seconds(1);
  std::variant<Ticket, Refusal> verdict = admission_.admit_standing(route);
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    return note_standing_failure(*route, std::string(name_of(refusal->reason.code)),
                                 services_.runtime.log);
  }
  const Session::Origin origin{services_.cm.new_session_id(), services_, finished_};
  sessions_[origin.id] =
      kind_of(*route->settings).make_session(origin, std::get<Ticket>(std::move(verdict)), {});
  standing_.insert(origin.id);
  sessions_[origin.id]->begin();
}

void Sessions::reap() {
  for (const std::uint64_t id : std::exchange(finished_, {})) {
    const auto entry = sessions_.extract(id);
    if (!entry) continue;
    const Session& session = *entry.mapped();
    if (on_removal) on_removal(session);
    has_route_to_prune_ |= session.route().removed && session.route().connections == 1;
    standing_.erase(id);
  }
}

}  // namespace ibrelay::control
