#include "control/paths.hpp"

#include <fmt/core.h>

#include <set>
#include "cm/subnets.hpp"

namespace ibrelay::control {
namespace {

constexpr auto path_timeout = std::chrono::milliseconds(1500);
constexpr auto round_interval = std::chrono::seconds(2);
constexpr std::size_t most_asked_at_once = 64;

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
  // A RoCE port can change state with no event.
  ports_.devices.forget_port_states();
  for_each_backend(routes_, [this](const auto& backend) {
    Path& path = backend->path;
    if (path.port && !ports_.devices.is_active(*path.port)) path.is_doubtful = true;
  });
  ask_about([](const Path& path) { return path.is_doubtful; });
}

void Paths::check_untried() { ask_about(is_untried); }

void Paths::ask_about(bool (*is_wanted)(const Path&)) {
  std::set<const Backend*> under_way;
  for (const auto& backend : waiting_) under_way.insert(backend.get());
  for (const auto& [backend, question] : asked_) under_way.insert(backend);
  for_each_backend(routes_, [&](const std::shared_ptr<Backend>& backend) {
    if (is_wanted(backend->path) && !backend->addresses.empty() &&
        !under_way.contains(backend.get())) {
      waiting_.push_back(backend);
    }
  });
  ask_waiting();
}

void Paths::doubt_all() {
  for_each_backend(routes_, [](const auto& backend) { backend->path.is_doubtful = true; });
}

void Paths::stop() {
  next_round_.cancel();
  waiting_.clear();
  asked_.clear();
}

bool Paths::all_tried() const {
  bool tried = true;
  for_each_backend(routes_, [&](const auto& backend) {
    tried &= backend->addresses.empty() ? backend->looked_up : !is_untried(backend->path);
  });
  return tried;
}

void Paths::ask_waiting() {
  for (; !waiting_.empty() && asked_.size() < most_asked_at_once; waiting_.pop_front()) {
    // A reload may have replaced the backend's address with a name meanwhile.
    const std::shared_ptr<Backend>& backend = waiting_.front();
    if (backend->addresses.empty()) continue;
    Question& question = asked_.try_emplace(backend.get(), cm_, runtime_.timers).first->second;
    for (const Address& destination : backend->addresses) {
      for (const Address& source : backend->settings.source ? std::vector{backend->source()}
                                                            : cm::sources_towards(destination)) {
        question.candidates.push_back({source, destination});
      }
    }
    ask(backend);
  }
}

void Paths::ask(const std::shared_ptr<Backend>& backend) {
  Question& question = asked_.at(backend.get());
  const Candidate& next = question.candidates.front();
  question.lookup.start(
      {.source = next.source, .destination = next.destination, .timeout = path_timeout},
      [this, backend](const cm::Resolved& found) {
        on_found(backend, found);
        ask_waiting();
      },
      [this, backend](const cm::Failed& failed) {
        on_failure(backend, failed);
        ask_waiting();
      });
}

void Paths::on_found(const std::shared_ptr<Backend>& backend, const cm::Resolved& found) {
  const Candidate used = asked_.at(backend.get()).candidates.front();
  asked_.erase(backend.get());
  // A reload may have changed the backend meanwhile.
  if (std::ranges::count(backend->addresses, used.destination) == 0) return;
  backend->note_path(name_of(found.port));
  backend->found_source = used.source;
  ports_.data_paths.test_if_untested(found.port.device.str());
  ports_.workers.start(name_of(found.port));
}

void Paths::on_failure(const std::shared_ptr<Backend>& backend, const cm::Failed& failed) {
  std::deque<Candidate>& candidates = asked_.at(backend.get()).candidates;
  candidates.pop_front();
  if (!candidates.empty()) return ask(backend);
  asked_.erase(backend.get());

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
