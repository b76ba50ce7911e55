#pragma once

#include <deque>
#include <functional>
#include <memory>

#include <map>
#include "base/os/helper.hpp"
#include "cm/messages.hpp"

namespace ibrelay::cm {

/// Calls rdma_resolve_route on a thread of its own, because that call waits for ibacm, without
/// limit, wherever ibacm runs. The route itself still arrives as an rdma_cm event.
///
/// librdmacm asks ibacm one question at a time, so one thread is enough. At most one lookup for
/// each live leg waits for it.
class RouteLookups {
 public:
  /// Calls rdma_resolve_route, and throws Error if the leg has failed.
  using Call = std::function<void(const CmId& id)>;
  using OnFailure = std::function<void(LegId leg, const Error& error)>;

  RouteLookups(std::shared_ptr<const EventChannel> channel, os::Watches& watches,
               const os::Launcher& launch, OnFailure on_failure);
  RouteLookups(const RouteLookups&) = delete;
  ~RouteLookups();

  /// Keeps `id` alive for as long as the call uses it.
  void start(LegId leg, std::shared_ptr<const CmId> id, Call call);
  /// Drops a lookup that has not started. A running lookup cannot be interrupted.
  void cancel(LegId leg);
  /// The running lookup's id may keep the removed device open, so this has the device released when
  /// that lookup ends.
  void on_device_removed() { background_->running.saw_device_removal = true; }

 private:
  struct Lookup {
    LegId leg;
    std::shared_ptr<const CmId> id;
    Call call;
    std::optional<Error> failure;
    bool saw_device_removal = false;
  };
  /// Everything that the thread uses. It is leaked if the call never returns.
  struct Background {
    Background(std::shared_ptr<const EventChannel> its_channel, os::Watches& watches,
               const os::Launcher& launch)
        : channel(std::move(its_channel)), helper("routes", watches, launch) {}

    std::shared_ptr<const EventChannel> channel;
    Lookup running;
    os::Helper helper;
  };

  void start_next();
  void finish();

  OnFailure on_failure_;
  std::unique_ptr<Background> background_;
  std::map<LegId, Lookup> waiting_;
  /// The order of the waiting lookups. Any but the first may have been cancelled.
  std::deque<LegId> queue_;
};

}  // namespace ibrelay::cm
