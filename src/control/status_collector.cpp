#include "control/status_collector.hpp"

namespace ibrelay::control {

StatusCollector::StatusCollector(Status whole_relay, const Sessions& sessions,
                                 const Readiness& readiness, const Reserves& reserves,
                                 bool with_connections)
    : status_(std::move(whole_relay)),
      sessions_(sessions),
      readiness_(readiness),
      reserves_(reserves),
      with_connections_(with_connections),
      routes_(sessions.routes().all()),
      storage_clients_(sessions.size()) {
  // A list that outgrew its room would be moved whole in one step.
  status_.routes.reserve(routes_.size());
  if (with_connections) status_.connections.reserve(sessions.size() + sessions.size() / 8);
}

bool StatusCollector::advance(std::size_t most) {
  for (std::size_t done = 0; done < most;) {
    const std::size_t added = add_next();
    if (added == 0) return true;
    done += added;
  }
  return false;
}

std::size_t StatusCollector::add_next() {
  if (status_.routes.size() < routes_.size()) {
    const Route& route = *routes_[status_.routes.size()];
    add_route(route);
    return 1 + route.backends.size() + route.closed_by_client.size();
  }
  if (const Session* session = next_session_ ? sessions_.first_from(*next_session_) : nullptr) {
    next_session_ = session->id() + 1;
    return add_session(*session);
  }
  if (std::exchange(next_session_, std::nullopt)) status_.clients.reserve(clients_.size());
  if (clients_.empty()) return 0;
  add_first_client();
  return 1;
}

void StatusCollector::add_route(const Route& route) {
  const std::size_t place = places_[&route] = status_.routes.size();
  RouteStatus& entry = status_.routes.emplace_back(status_of(
      route, route.removed ? reserves_.unreserved() : reserves_.left_for(*route.settings)));
  entry.not_ready_reason = readiness_.of(route).text;
  const auto& listeners = readiness_.listeners.all();
  for (const cm::ListenPoint& point : listen_points(*route.settings)) {
    const auto listener = listeners.find(point);
    if (route.removed || listener == listeners.end()) continue;
    entry.listening = listener->second.up;
    entry.listen_failure = listener->second.failure;
    if (!entry.listening) break;
  }
  for (const auto& [key, traffic] : route.closed_by_client) {
    clients_.emplace_hint(clients_.end(), std::tuple(place, key.first, key.second), traffic);
  }
}

std::size_t StatusCollector::add_session(const Session& session) {
  const auto place = places_.find(&session.route());
  // A reload may have added the route since the routes were read.
  if (place == places_.end()) return 1;
  ConnectionStatus connection = session.status();
  ++count(place->second, session, connection.totals).connections;
  status_.routes[place->second].usage += connection.usage;
  storage_clients_.add(connection);
  if (with_connections_) status_.connections.push_back(std::move(connection));
  std::optional<ProcessStatus> process = session.process_status();
  if (!process) return 1;
  const ProcessTraffic& traffic = status_.processes.emplace_back(std::move(*process)).traffic;
  return 1 + traffic.pairs + traffic.flows;
}

void StatusCollector::note_removal(const Session& session) {
  const auto place = places_.find(&session.route());
  if (place == places_.end() || !next_session_ || session.id() < *next_session_) return;
  count(place->second, session, session.totals());
}

ClientTraffic& StatusCollector::count(std::size_t place, const Session& session,
                                      const Totals& totals) {
  status_.routes[place].totals += totals;
  const Backend* backend = session.backend();
  ClientTraffic& traffic =
      clients_[{place, session.client_host(), backend != nullptr ? backend->settings.name : ""}];
  traffic.add(totals);
  return traffic;
}

void StatusCollector::add_first_client() {
  const auto first = clients_.extract(clients_.begin());
  const auto& [place, address, backend] = first.key();
  // A bridge has no client.
  if (address.family() == AF_UNSPEC) return;
  status_.clients.push_back({address.host(), status_.routes[place].name, backend, first.mapped()});
}

Status StatusCollector::take() {
  status_.storage_clients = storage_clients_.take();
  return std::move(status_);
}

}  // namespace ibrelay::control
