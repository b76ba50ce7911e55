#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/os/address_watch.hpp"
#include "cm/ids.hpp"
#include "cm/known_devices.hpp"

namespace ibrelay::cm {

/// The manager's listening ids. One that can no longer receive connect requests is closed and
/// reported as NotListening. It is reopened only if `control` sends Listen again.
class Listeners {
 public:
  Listeners(const EventChannel& channel, KnownDevices& devices, Events& events)
      : channel_(channel), devices_(devices), events_(events) {}

  void open(const ListenPoint& point);
  void close(const ListenPoint& point);

  struct Match {
    ListenPoint point;
    /// The request came through another port or partition than the one that has its address.
    bool is_misdirected;
  };
  /// Finds the listener of a connect request. Returns nothing if that listener has been closed.
  [[nodiscard]] std::optional<Match> match(const rdma_cm_id* listener, const CmId& request) const;

  void lose_device(const std::string& device);
  /// Closes the listeners whose addresses were removed. The kernel ties a listener to the interface
  /// that had its address when it was bound. If the address moves to another, the kernel rejects
  /// every client and raises no event.
  void lose_addresses(const os::AddressWatch::Changes& changes);
  /// Closes the listener that got RDMA_CM_EVENT_ADDR_CHANGE. Does nothing if the id is not a
  /// listener.
  void lose_interface(const rdma_cm_id* id);

 private:
  using Test = std::function<bool(const ListenPoint& point, const rdma_cm_id* id)>;

  [[nodiscard]] bool is_misdirected(const ListenPoint& point, const CmId& request) const;
  void lose_if(const Test& is_lost, const Failure& failure);

  const EventChannel& channel_;
  KnownDevices& devices_;
  Events& events_;
  std::map<ListenPoint, CmId> ids_;
  std::map<const rdma_cm_id*, ListenPoint> points_;
};

}  // namespace ibrelay::cm
