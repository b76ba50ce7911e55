#pragma once

#include <functional>

#include "base/os/timers.hpp"
#include "control/ports/cm_client.hpp"

namespace ibrelay::control {

/// Asks rdma_cm for an address or a path, on a leg that connects to nothing. Destroying it cancels
/// the lookup.
class Lookup {
 public:
  using OnFound = std::function<void(const cm::Resolved&)>;
  using OnFailure = std::function<void(const cm::Failed&)>;

  Lookup(CmClient& cm, os::Timers& timers) : cm_(cm), deadline_(timers) {}
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;
  ~Lookup() { cancel(); }

  /// Calls one of the two callbacks within the request's timeout. The callback may start another
  /// lookup, or destroy this one.
  void start(cm::Resolve request, OnFound on_found, OnFailure on_failure);
  void cancel();

  void on(const cm::Event& event);

 private:
  CmClient& cm_;
  os::Timer deadline_;
  std::optional<cm::LegId> leg_;
  OnFound on_found_;
  OnFailure on_failure_;
};

}  // namespace ibrelay::control
