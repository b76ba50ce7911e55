#include "control/listeners.hpp"

#include <fmt/core.h>

namespace ibrelay::control {

void Listeners::keep(const std::set<cm::ListenPoint>& wanted) {
  std::erase_if(listeners_, [&](const auto& entry) {
    if (wanted.contains(entry.first)) return false;
    services_.cm.send(cm::Unlisten{entry.first});
    return true;
  });
  for (const cm::ListenPoint& point : wanted) {
    if (listeners_.try_emplace(point, services_.timers).second)
      services_.cm.send(cm::Listen{point});
  }
}

void Listeners::on(const cm::Listening& event) {
  const auto found = listeners_.find(event.point);
  if (found == listeners_.end()) return;
  Listener& listener = found->second;
  if (listener.answered && !listener.up) {
    services_.log.info("listening", {{"address", event.point.address.to_string()}});
  }
  listener.answered = listener.up = true;
  listener.failure.clear();
  listener.port = event.port;
}

void Listeners::on(const cm::NotListening& event) {
  const auto found = listeners_.find(event.point);
  if (found == listeners_.end()) return;
  Listener& listener = found->second;
  const std::string failure = event.failure.text.str();
  listener.hopeless =
      !std::exchange(listener.answered, true) && event.failure.code != EADDRNOTAVAIL;
  listener.up = false;
  if (std::exchange(listener.failure, failure) != failure && !listener.hopeless) {
    services_.log.warning("waiting to listen",
                          {{"address", event.point.address.to_string()}, {"detail", failure}});
  }
  listener.retry.after(std::chrono::milliseconds(500),
                       [this, point = event.point] { services_.cm.send(cm::Listen{point}); });
}

bool Listeners::all_answered() const {
  return std::ranges::all_of(listeners_, [](const auto& entry) { return entry.second.answered; });
}

bool Listeners::all_up() const {
  return std::ranges::all_of(listeners_, [](const auto& entry) { return entry.second.up; });
}

std::optional<std::string> Listeners::hopeless() const {
  for (const auto& [point, listener] : listeners_) {
    if (listener.hopeless && !listener.up) {
      return fmt::format("cannot listen on {}: {}", point.address.to_string(), listener.failure);
    }
  }
  return std::nullopt;
}

}  // namespace ibrelay::control
