#include "control/listeners.hpp"

#include <fmt/core.h>

#include "control/routing/route.hpp"

namespace ibrelay::control {

void Listeners::keep(const std::set<cm::ListenPoint>& wanted) {
  for (auto entry = listeners_.begin(); entry != listeners_.end();) {
    if (wanted.contains(entry->first)) {
      ++entry;
      continue;
    }
    for (auto* points : {&waiting_sockets_, &unanswered_, &down_}) points->erase(entry->first);
    services_.cm.send(cm::Unlisten{entry->first});
    close_acceptor(entry->second);
    entry = listeners_.erase(entry);
  }
  for (const cm::ListenPoint& point : wanted) {
    if (!listeners_.try_emplace(point, services_.runtime.timers).second) continue;
    unanswered_.insert(point);
    ask_for(point);
  }
}

void Listeners::ask_for(const cm::ListenPoint& point) {
  if (!is_socket(point.transport)) {
    services_.cm.send(cm::Listen{point});
  } else if (closing_sockets_ == 0) {
    services_.cm.send(cm::ListenOnSocket{point});
  } else {
    waiting_sockets_.insert(point);
  }
}

void Listeners::close_acceptor(Listener& listener) {
  if (!listener.acceptor) return;
  ++closing_sockets_;
  std::exchange(listener.acceptor, nullptr)->close([this] {
    --closing_sockets_;
    for (const cm::ListenPoint& point : std::exchange(waiting_sockets_, {})) ask_for(point);
  });
}

void Listeners::hand_over() {
  for (auto& [point, listener] : listeners_) {
    if (listener.acceptor) std::exchange(listener.acceptor, nullptr)->hand_over();
  }
  keep({});
}

void Listeners::on(const cm::SocketOffered& event) {
  const os::SharedSocket socket = services_.cm.socket_at(event.point);
  const auto found = listeners_.find(event.point);
  if (found == listeners_.end() || !socket) return;
  close_acceptor(found->second);
  for (const config::RouteKind* kind : config::route_kinds()) {
    if (transport_of(*kind) != event.point.transport) continue;
    found->second.acceptor = as_control_kind(*kind).make_acceptor({services_, event.point, socket});
  }
}

void Listeners::on(const cm::Listening& event) {
  const auto found = listeners_.find(event.point);
  if (found == listeners_.end()) return;
  Listener& listener = found->second;
  if (listener.answered && !listener.up) {
    services_.runtime.log.info("listening", {{"address", event.point.address.to_string()}});
  }
  listener.answered = listener.up = true;
  unanswered_.erase(event.point);
  down_.erase(event.point);
  listener.failure.clear();
  listener.port = event.port;
}

void Listeners::on(const cm::NotListening& event) {
  const auto found = listeners_.find(event.point);
  if (found == listeners_.end()) return;
  Listener& listener = found->second;
  const std::string failure = event.failure.text.str();
  const bool may_come = event.failure.code == EADDRNOTAVAIL || event.failure.code == ENETDOWN;
  listener.is_fatal = !std::exchange(listener.answered, true) && !may_come;
  listener.up = false;
  unanswered_.erase(event.point);
  down_.insert(event.point);
  if (std::exchange(listener.failure, failure) != failure && !listener.is_fatal) {
    services_.runtime.log.warning(
        "waiting to listen", {{"address", event.point.address.to_string()}, {"detail", failure}});
  }
  listener.retry.after(std::chrono::milliseconds(500),
                       [this, point = event.point] { ask_for(point); });
}

std::optional<std::string> Listeners::fatal_error() const {
  for (const cm::ListenPoint& point : down_) {
    if (const Listener& listener = listeners_.at(point); listener.is_fatal) {
      return fmt::format("cannot listen on {}: {}", point.address.to_string(), listener.failure);
    }
  }
  return std::nullopt;
}

}  // namespace ibrelay::control
