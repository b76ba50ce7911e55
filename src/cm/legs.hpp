#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "base/os/clock.hpp"
#include "cm/ids.hpp"
#include "cm/known_devices.hpp"
#include "cm/listeners.hpp"
#include "cm/route_lookups.hpp"
#include "cm/session_ids.hpp"
#include "rdma/address_lookup.hpp"

namespace ibrelay::cm {

/// The manager's ids other than listeners. Each is called a leg, and there is one for each client,
/// each attempt to reach a backend and each multicast group. This class executes the commands for
/// them, and turns their rdma_cm events into Events.
class Legs {
 public:
  Legs(const os::Clock& clock, std::shared_ptr<const EventChannel> channel, KnownDevices& devices,
       SessionIds& session_ids, Events& events, os::Watches& watches, const os::Launcher& launch);

  void execute(const Resolve& command);
  void execute(const Join& command);
  void execute(const LocalEce& command);
  void execute(const Connect& command);
  void execute(const Accept& command);
  void execute(const Establish& command);
  void execute(const Notify& command);
  void execute(const Close& command);

  void on_request(CmId id, const Listeners::Match& listener, const KernelEvent& event);
  /// Does nothing if the event's id is not a leg's.
  void on(const KernelEvent& event);
  void lose_device(const std::string& device);

  /// Destroys the legs whose disconnect has gone unanswered for too long.
  void expire(os::TimePoint now);
  [[nodiscard]] os::TimePoint next_expiry() const;

 private:
  struct Leg {
    enum class State : std::uint8_t {
      requested,
      resolving,
      connecting,
      connected,
      disconnecting,  ///< The manager has disconnected it, and `control` has yet to close it.
      ended,
      closing,
    };

    /// Shared with a route lookup, which may outlast the leg.
    std::shared_ptr<const CmId> id;
    State state;
    Address destination;
    /// When `control` stops waiting for the address and the route.
    os::TimePoint lookup_deadline;
    std::optional<std::uint8_t> type_of_service;
    detail::AddressLookup address_lookup;
    /// The multicast group that the leg has asked to join.
    std::optional<Address> group;
    bool address_only = false;
    bool ends_with_client = false;
  };

  /// Runs `action` on the leg, if it exists, and reports an Error as Failed.
  void with_leg(LegId name, const std::function<void(Leg&)>& action);
  void advance(LegId name, Leg& leg, const KernelEvent& event);
  void look_up_route(LegId name, const Leg& leg);
  void on_rejected_or_unreachable(LegId name, const KernelEvent& event);
  void disconnect_server_legs(std::uint64_t connection);
  void report_ece(LegId name, const CmId& id);
  Leg& add(LegId name, CmId id, Leg::State state);
  void remove(LegId name);

  const os::Clock& clock_;
  std::shared_ptr<const EventChannel> channel_;
  KnownDevices& devices_;
  SessionIds& session_ids_;
  Events& events_;
  std::map<LegId, Leg> legs_;
  std::unordered_map<const rdma_cm_id*, LegId> names_;
  /// Legs whose disconnect is unanswered, by their deadlines.
  std::multimap<os::TimePoint, LegId> closing_;
  RouteLookups route_lookups_;
};

}  // namespace ibrelay::cm
