#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "cm/link.hpp"

namespace ibrelay::cm {

/// The only holder of rdma_cm ids. They carry no QP: whoever owns that sets its states.
class Manager final : public Link {
 public:
  /// Throws if the machine has no RDMA device.
  explicit Manager(const os::Clock& clock);

  void send(const Command& command) override;
  std::optional<Event> receive() override;
  [[nodiscard]] int fd() const override { return channel_.get()->fd; }
  [[nodiscard]] os::TimePoint due() const override;

 private:
  struct Leg {
    enum class State : std::uint8_t { requested, dialling, connected, over, lingering };
    CmId id;
    State state;
    std::chrono::milliseconds timeout{};
    std::optional<std::uint8_t> type_of_service;
    /// The destination, until it has been given its second and longer try.
    std::optional<Address> to_resolve_again;
    /// Set once it has asked to join one.
    std::optional<Address> group;
  };
  /// What outlives an event's acknowledgement, which must come before any id is destroyed.
  struct RawEvent {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;
    rdma_cm_id* listener;
    ReadDepths depths;
    DatagramTarget target;
    PrivateData data;
  };

  void obey(const Listen& command);
  void obey(const Unlisten& command);
  void obey(const Hello& /*command*/) {}
  void obey(const Resolve& command);
  void obey(const Join& command);
  void obey(const Close& command);
  template <typename LegCommand>
  void obey(const LegCommand& command);
  static void apply(Leg& leg, const Connect& command);
  static void apply(Leg& leg, const LocalEce& command);
  static void apply(Leg& leg, const Accept& command);
  static void apply(Leg& leg, const Establish& command);
  static void apply(Leg& leg, const Notify& command);

  std::optional<RawEvent> fetch();
  void handle(const RawEvent& raw);
  void on_request(const RawEvent& raw);
  void on_leg_event(LegId name, Leg& leg, const RawEvent& raw);
  static void resolve_again(Leg& leg, int code);
  void on_refusal(LegId name, Leg& leg, const RawEvent& raw);

  Leg& add_leg(LegId name, Leg leg);
  void drop_leg(LegId name);
  /// Also notes its device, which may come and go again between two checks.
  Port use_port_of(const CmId& id);
  void check_devices();
  void forget_device(const std::string& device);

  const os::Clock& clock_;
  std::vector<std::string> devices_;
  os::TimePoint next_device_check_;
  EventChannel channel_;

  std::map<ListenPoint, CmId> listeners_;
  std::map<LegId, Leg> legs_;
  std::unordered_map<const rdma_cm_id*, LegId> names_;
  /// Legs whose disconnect is unanswered, in order of their deadlines.
  std::deque<std::pair<os::TimePoint, LegId>> lingering_;
  std::uint64_t last_connection_ = 0;
  std::deque<Event> events_;
};

}  // namespace ibrelay::cm
