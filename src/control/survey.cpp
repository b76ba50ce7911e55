#include "control/survey.hpp"

#include <fmt/core.h>

namespace ibrelay::control {
namespace {

/// Clients are served meanwhile; only the announcement waits.
constexpr auto survey_time = std::chrono::milliseconds(1500);

}  // namespace

Survey::Survey(Services& services, const Routes& routes)
    : services_(services), deadline_(services.timers) {
  for (const auto& route : routes.all()) {
    if (route->settings->is_bridge()) continue;
    unasked_.insert(unasked_.end(), route->backends.begin(), route->backends.end());
  }
  deadline_.after(survey_time, [this] { give_up(); });
}

bool Survey::advance() {
  std::erase_if(unasked_, [this](const std::shared_ptr<Backend>& backend) {
    if (backend->addresses.empty()) return backend->looked_up;
    const cm::LegId leg{++services_.last_own_number, 1};
    asked_[leg] = backend;
    services_.cm.send(cm::Resolve{.leg = leg,
                                  .source = backend->source(),
                                  .destination = backend->addresses.front(),
                                  .timeout = survey_time});
    return true;
  });
  return unasked_.empty() && asked_.empty();
}

bool Survey::on(const cm::Event& event) {
  const cm::LegId leg = cm::leg_of(event).value_or(cm::LegId());
  if (!asked_.contains(leg)) return false;
  if (const auto* failed = std::get_if<cm::Failed>(&event)) settle(leg, failed);
  if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    services_.workers.start(name_of(resolved->port));
    settle(leg, nullptr);
  }
  return true;
}

void Survey::settle(cm::LegId leg, const cm::Failed* failed) {
  const std::shared_ptr<Backend> backend = asked_.at(leg);
  asked_.erase(leg);
  services_.close_leg(leg);
  if (failed == nullptr) return;
  const std::string text = failed->failure.text.str();
  if (failed->at_source && failed->failure.code == ENODEV) {
    hopeless = fmt::format("cannot connect from source {}: {}", backend->source().host(), text);
  } else {
    services_.journal.warning("backend not reachable yet",
                              {{"backend", backend->settings.name}, {"detail", text}});
  }
}

void Survey::give_up() {
  unasked_.clear();
  const cm::Failed silence{
      .failure = {ETIMEDOUT, cm::FailureText("no answer; check that its host is up")}};
  while (!asked_.empty()) settle(asked_.begin()->first, &silence);
}

}  // namespace ibrelay::control
