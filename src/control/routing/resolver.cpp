#include "control/routing/resolver.hpp"

#include "ibrelay/error.hpp"

namespace ibrelay::control {

void Resolver::follow(const std::shared_ptr<Backend>& backend) {
  ++backend->lookup_generation;
  if (backend->settings.endpoint.address) return;
  look_up(entries_.emplace(entries_.end(), backend, timers_));
}

void Resolver::look_up(Position entry) {
  const auto ask = [entry] {
    try {
      entry->answer = Address::resolve(entry->endpoint.host, entry->endpoint.port);
    } catch (const Error& error) {
      entry->answer.clear();
      entry->failure = error.what();
    }
  };
  helper_.run(ask, [this, entry] { apply(entry); });
}

void Resolver::apply(Position entry) {
  const std::shared_ptr<Backend> backend = entry->backend.lock();
  if (!backend || backend->lookup_generation != entry->generation) {
    entries_.erase(entry);
    return;
  }
  if (!entry->answer.empty()) {
    const bool is_new = std::exchange(backend->addresses, entry->answer) != entry->answer;
    backend->path.is_stale |= is_new;
    new_answers_ += is_new;
  } else if (!backend->looked_up || !backend->addresses.empty()) {
    // The backend keeps the addresses from the last lookup that succeeded, if there was one.
    events_.warning("cannot look up backend",
                    {{"backend", backend->settings.name}, {"detail", entry->failure}});
  }
  backend->looked_up = true;
  entry->refresh.after(std::chrono::seconds(backend->addresses.empty() ? 2 : 30),
                       [this, entry] { look_up(entry); });
}

}  // namespace ibrelay::control
