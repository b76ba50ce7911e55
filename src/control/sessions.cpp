#include "control/sessions.hpp"

#include "control/connection.hpp"

namespace ibrelay::control {
namespace {

/// For each route, so that one silent backend cannot hold up the others.
constexpr std::uint32_t most_setting_up = 64;

}  // namespace

void Sessions::on(const cm::Requested& request) {
  const std::shared_ptr<Route> route = routes_.listening_at(request.point);
  if (!route) return services_.close_leg(request.leg);

  reap();
  std::variant<Ticket, Refusal> verdict = admission_.admit(route, request, services_.timers.now());
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    ++route->rejections[refusal->ending.reason];
    services_.journal.rejected(route->settings->name, request.peer, refusal->ending);
    return services_.close_leg(request.leg, refusal->private_data);
  }
  const Session::Origin origin{request.leg.connection, services_, finished_};
  sessions_[origin.id] =
      std::make_unique<Connection>(origin, std::get<Ticket>(std::move(verdict)), request);
  route->waiting.push_back(origin.id);
}

Session* Sessions::find(std::uint64_t id) const {
  const auto found = sessions_.find(id);
  return found != sessions_.end() ? found->second.get() : nullptr;
}

void Sessions::tidy() {
  for (const std::shared_ptr<Route>& route : routes_.all()) {
    for (; !route->waiting.empty() && route->setting_up < most_setting_up;
         route->waiting.pop_front()) {
      if (Session* session = find(route->waiting.front())) session->begin();
    }
  }
  reap();
  routes_.prune();
}

void Sessions::reap() {
  for (const std::uint64_t id : std::exchange(finished_, {})) sessions_.erase(id);
}

}  // namespace ibrelay::control
