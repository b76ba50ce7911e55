#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/os/address_watch.hpp"
#include "cm/ids.hpp"
#include "cm/known_devices.hpp"

namespace ibrelay::cm {

/// The manager's listening ids. One that can no longer hear its clients is closed and reported as
/// NotListening; it is for `control` to ask for it again.
class Listeners {
 public:
  Listeners(const EventChannel& channel, KnownDevices& devices, Events& events)
      : channel_(channel), devices_(devices), events_(events) {}

  void open(const ListenPoint& point);
  void close(const ListenPoint& point) { ids_.erase(point); }

  struct Match {
    ListenPoint point;
    /// The request came through another port or partition than the one that has its address.
    bool is_misdirected;
  };
  /// The listener of a connect request. Absent if it has been closed.
  [[nodiscard]] std::optional<Match> match(const rdma_cm_id* listener, const CmId& request) const;

  void lose_device(const std::string& device);
  /// The kernel ties a listener to the interface that had its address when it was bound, and
  /// rejects every client, with no event, once the address is on another.
  void lose_addresses(const os::AddressWatch::Changes& changes);
  /// For RDMA_CM_EVENT_ADDR_CHANGE. Does nothing if the id is not a listener.
  void lose_interface(const rdma_cm_id* id);

 private:
  using Test = std::function<bool(const ListenPoint& point, const rdma_cm_id* id)>;

  [[nodiscard]] bool is_misdirected(const ListenPoint& point, const CmId& request) const;
  void lose_if(const Test& is_lost, const Failure& failure);

  const EventChannel& channel_;
  KnownDevices& devices_;
  Events& events_;
  std::map<ListenPoint, CmId> ids_;
};

}  // namespace ibrelay::cm
