#include "control/ports/lookup.hpp"

#include <utility>

namespace ibrelay::control {

void Lookup::start(cm::Resolve request, OnFound on_found, OnFailure on_failure) {
  cancel();
  leg_ = request.leg = {cm_.new_number(), 1};
  cm_.lookups_[request.leg] = this;
  on_found_ = std::move(on_found);
  on_failure_ = std::move(on_failure);
  deadline_.after(request.timeout, [this] {
    on(cm::Failed{.failure = {ETIMEDOUT, cm::FailureText("no answer; check that its host is up")}});
  });
  cm_.send(request);
}

void Lookup::cancel() {
  deadline_.cancel();
  if (const std::optional<cm::LegId> leg = std::exchange(leg_, std::nullopt)) {
    cm_.lookups_.erase(*leg);
    cm_.close_leg(*leg);
  }
}

void Lookup::on(const cm::Event& event) {
  if (const auto* resolved = std::get_if<cm::Resolved>(&event)) {
    cancel();
    std::exchange(on_found_, nullptr)(*resolved);
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    cancel();
    std::exchange(on_failure_, nullptr)(*failed);
  }
}

}  // namespace ibrelay::control
