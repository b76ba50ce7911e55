#include "control/paths.hpp"

#include <fmt/core.h>

#include <set>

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
  services_.devices.forget_port_states();
  for_each_backend(routes_, [this](const auto& backend) {
    Path& path = backend->path;
    if (path.port && !services_.devices.is_active(*path.port)) path.is_doubtful = true;
  });
  ask_about([](const Path& path) { return path.is_doubtful; });
}

void Paths::check_untried() { ask_about(is_untried); }

void Paths::ask_about(bool (*is_wanted)(const Path&)) {
  std::set<const Backend*> under_way;
  for (const auto& backend : waiting_) under_way.insert(backend.get());
  for (const auto& [leg, question] : asked_) under_way.insert(question.backend.get());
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
  while (!asked_.empty()) finish(asked_.begin()->first);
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
    if (!waiting_.front()->addresses.empty()) ask(waiting_.front(), 0);
  }
}

void Paths::ask(const std::shared_ptr<Backend>& backend, std::size_t address) {
  const cm::LegId leg{++services_.last_own_number, 1};
  Question& question = asked_.try_emplace(leg, services_.timers).first->second;
  question.backend = backend;
  question.address = address;
  question.deadline.after(path_timeout, [this, leg] {
    on_failure(leg,
               {.failure = {ETIMEDOUT, cm::FailureText("no answer; check that its host is up")}});
    ask_waiting();
  });
  services_.cm.send(cm::Resolve{.leg = leg,
                                .source = backend->source(),
                                .destination = backend->addresses.at(address),
                                .timeout = path_timeout});
}

bool Paths::on(const cm::Event& event) {
  const cm::LegId leg = cm::leg_of(event).value_or(cm::LegId());
  const auto question = asked_.find(leg);
  if (question == asked_.end()) return false;
  if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    on_failure(leg, *failed);
  } else if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    question->second.backend->note_path(name_of(resolved->port));
    services_.workers.start(name_of(resolved->port));
    finish(leg);
  }
  ask_waiting();
  return true;
}

void Paths::on_failure(cm::LegId leg, const cm::Failed& failed) {
  const std::shared_ptr<Backend> backend = asked_.at(leg).backend;
  const std::size_t next_address = asked_.at(leg).address + 1;
  finish(leg);
  if (next_address < backend->addresses.size()) return ask(backend, next_address);

  const std::string text = failed.failure.text.str();
  if (failed.at_source && failed.failure.code == ENODEV) {
    hopeless_ = fmt::format("cannot connect from source {}: {}", backend->source().host(), text);
  } else if (backend->path.failure.empty()) {
    services_.journal.warning("backend not reachable yet",
                              {{"backend", backend->settings.name}, {"detail", text}});
  }
  // A port that is down stays on record, since it explains the failure.
  const std::optional<PortName> port = backend->path.port;
  const bool port_is_down = port && !services_.devices.is_active(*port);
  backend->path = {port_is_down ? port : std::nullopt, text};
}

void Paths::finish(cm::LegId leg) {
  asked_.erase(leg);
  services_.close_leg(leg);
}

}  // namespace ibrelay::control
