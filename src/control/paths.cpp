#include "control/paths.hpp"

#include <fmt/core.h>

#include <set>
#include "cm/subnets.hpp"

namespace ibrelay::control {
namespace {

constexpr auto path_timeout = std::chrono::milliseconds(1500);
constexpr auto round_interval = std::chrono::seconds(2);
constexpr std::size_t max_pending_lookups = 64;

bool is_untried(const Path& path) { return !path.port && path.failure.empty(); }

template <typename Visit>
void for_each_backend(const Routes& routes, Visit visit) {
  for (const auto& route : routes.all()) {
    if (route->removed || !has_listener(*route->settings) || uses_sockets(*route->settings))
      continue;
    for (const std::shared_ptr<Backend>& backend : route->backends) visit(backend);
  }
}

}  // namespace

void Paths::check() {
  next_round_.after(round_interval, [this] { check(); });
  // Query the ports afresh, because a RoCE port can change state without an event.
  ports_.devices.forget_port_states();
  for_each_backend(routes_, [this](const auto& backend) {
    Path& path = backend->path;
    if (path.port && !ports_.devices.is_active(*path.port)) path.is_stale = true;
  });
  resolve_where([](const Path& path) { return path.is_stale; });
}

void Paths::check_untried() { resolve_where(is_untried); }

void Paths::resolve_where(bool (*is_wanted)(const Path&)) {
  std::set<const Backend*> under_way;
  for (const auto& backend : waiting_) under_way.insert(backend.get());
  for (const auto& [backend, pending] : pending_) under_way.insert(backend);
  for_each_backend(routes_, [&](const std::shared_ptr<Backend>& backend) {
    if (is_wanted(backend->path) && !backend->addresses.empty() &&
        !under_way.contains(backend.get())) {
      waiting_.push_back(backend);
    }
  });
  resolve_waiting();
}

void Paths::mark_all_stale() {
  for_each_backend(routes_, [](const auto& backend) { backend->path.is_stale = true; });
}

void Paths::stop() {
  next_round_.cancel();
  waiting_.clear();
  pending_.clear();
}

bool Paths::all_tried() const {
  bool tried = true;
  for_each_backend(routes_, [&](const auto& backend) {
    tried &= backend->addresses.empty() ? backend->looked_up : !is_untried(backend->path);
  });
  return tried;
}

void Paths::resolve_waiting() {
  for (; !waiting_.empty() && pending_.size() < max_pending_lookups; waiting_.pop_front()) {
    // A reload may have replaced the backend's address with a name meanwhile.
    const std::shared_ptr<Backend>& backend = waiting_.front();
    if (backend->addresses.empty()) continue;
    PendingLookup& pending =
        pending_.try_emplace(backend.get(), cm_, runtime_.timers).first->second;
    for (const Address& destination : backend->addresses) {
      for (const Address& source : backend->settings.source ? std::vector{backend->source()}
                                                            : cm::sources_towards(destination)) {
        pending.candidates.push_back({source, destination});
      }
    }
    resolve(backend);
  }
}

void Paths::resolve(const std::shared_ptr<Backend>& backend) {
  PendingLookup& pending = pending_.at(backend.get());
  const Candidate& next = pending.candidates.front();
  pending.lookup.start(
      {.source = next.source, .destination = next.destination, .timeout = path_timeout},
      [this, backend](const cm::Resolved& found) {
        on_found(backend, found);
        resolve_waiting();
      },
      [this, backend](const cm::Failed& failed) {
        on_failure(backend, failed);
        resolve_waiting();
      });
}

void Paths::on_found(const std::shared_ptr<Backend>& backend, const cm::Resolved& found) {
  const Candidate used = pending_.at(backend.get()).candidates.front();
  pending_.erase(backend.get());
  // A reload may have changed the backend meanwhile.
  if (std::ranges::count(backend->addresses, used.destination) == 0) return;
  backend->note_path(name_of(found.port));
  backend->found_source = used.source;
  ports_.data_paths.test_if_untested(found.port.device.str());
  ports_.workers.start(name_of(found.port));
}

void Paths::on_failure(const std::shared_ptr<Backend>& backend, const cm::Failed& failed) {
  std::deque<Candidate>& candidates = pending_.at(backend.get()).candidates;
  candidates.pop_front();
  if (!candidates.empty()) return resolve(backend);
  pending_.erase(backend.get());

  const std::string text = failed.failure.text.str();
  if (backend->settings.source && failed.at_source && failed.failure.code == ENODEV) {
    fatal_error_ = fmt::format("cannot connect from source {}: {}", backend->source().host(), text);
  } else if (backend->path.failure != text) {
    runtime_.events.warning("backend not reachable yet",
                            {{"backend", backend->settings.name}, {"detail", text}});
  }
  // A port that is down stays on record, since it explains the failure.
  const std::optional<PortName> port = backend->path.port;
  const bool port_is_down = port && !ports_.devices.is_active(*port);
  backend->path = {port_is_down ? port : std::nullopt, text};
}

}  // namespace ibrelay::control
