#include "cm/route_lookups.hpp"

#include <utility>

#include "cm/known_devices.hpp"

namespace ibrelay::cm {

RouteLookups::RouteLookups(std::shared_ptr<const EventChannel> channel, os::Watches& watches,
                           const os::Launcher& launch, OnFailure on_failure)
    : on_failure_(std::move(on_failure)),
      background_(std::make_unique<Background>(std::move(channel), watches, launch)) {}

RouteLookups::~RouteLookups() {
  os::Helper& helper = background_->helper;
  if (helper.is_idle() || helper.stop_within(std::chrono::seconds(1))) return;
  // The process is ending, and must not wait for ibacm. Its exit frees what is left here.
  std::ignore = background_.release();
}

void RouteLookups::start(LegId leg, std::shared_ptr<const CmId> id, Call call) {
  waiting_[leg] = {leg, std::move(id), std::move(call)};
  queue_.push_back(leg);
  start_next();
}

void RouteLookups::cancel(LegId leg) {
  waiting_.erase(leg);
  while (!queue_.empty() && !waiting_.contains(queue_.front())) queue_.pop_front();
}

void RouteLookups::start_next() {
  if (waiting_.empty() || !background_->helper.is_idle()) return;
  Lookup& lookup = background_->running = std::move(waiting_.at(queue_.front()));
  cancel(lookup.leg);
  const auto resolve = [&lookup] {
    try {
      lookup.call(*lookup.id);
    } catch (const Error& error) {
      lookup.failure = error;
    }
  };
  background_->helper.run(resolve, [this] { finish(); });
}

void RouteLookups::finish() {
  Lookup lookup = std::exchange(background_->running, {});
  const bool leg_exists = lookup.id.use_count() > 1;
  if (leg_exists && lookup.failure) on_failure_(lookup.leg, *lookup.failure);
  lookup.id.reset();
  if (lookup.saw_device_removal) KnownDevices::release_removed();
  start_next();
}

}  // namespace ibrelay::cm
