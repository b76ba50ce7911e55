#pragma once

#include "fabric/call.hpp"

// What stands behind rdma_cm's handles, and what the cm_* files offer one another.
namespace ibrelay::model {

struct Id;

struct Event : rdma_cm_event {
  Bytes private_data;
  /// The id whose destruction waits for this event's ack.
  Id* charged_to = nullptr;
};

struct EventChannel : Object, rdma_event_channel {
  void update_signal() { signal.set(!events.empty() && !watcher); }

  Signal signal;
  std::deque<std::unique_ptr<Event>> events;
  Action watcher;
};

enum class Phase : std::uint8_t {
  idle,
  bound,
  listening,
  resolving_address,
  address_resolved,
  resolving_route,
  route_resolved,
  request_sent,
  request_received,
  reply_sent,
  reply_received,
  established,
  disconnect_sent,
  disconnect_received,
  closed,
  device_removed,
};

enum RejectReason : std::uint8_t {
  lookup_unsupported = 1,
  lookup_rejected = 2,
  cancelled = 4,
  no_listener = 8,
  stale_connection = 10,
  by_consumer = 28,
};

/// What one side said in its request or reply.
struct Offer {
  rdma_conn_param parameters{};
  Bytes private_data;
  std::uint32_t first_sequence = 0;
  ibv_ece ece{};
  Qp* qp = nullptr;
};

struct Membership {
  Gid group{};
  bool send_only = false;
};

struct Id : Object, rdma_cm_id {
  [[nodiscard]] bool datagrams() const { return qp_type == IBV_QPT_UD; }
  /// How many bytes of private data its request, its reply and its rejection hold.
  [[nodiscard]] std::size_t request_capacity() const;
  [[nodiscard]] std::size_t reply_capacity() const { return datagrams() ? 136 : 196; }
  [[nodiscard]] std::size_t rejection_capacity() const { return datagrams() ? 136 : 148; }
  /// The path from the id's own address to `destination`.
  [[nodiscard]] ibv_ah_attr path_to(const Gid& destination) const;

  void attach(Port& to);
  /// Sets `verbs` and `port_num`, as librdmacm does once it has asked the kernel for them.
  void publish_device();
  void publish_addresses();
  /// Queues an event, and returns it to be filled in.
  Event& report(rdma_cm_event_type type, int status = 0, Bytes private_data = {});
  /// Why a call on this id fails; zero if it may go on.
  [[nodiscard]] int refusal(const Call& call) const;

  Phase phase = Phase::idle;
  Endpoint local;
  Endpoint remote;
  Port* port = nullptr;
  bool holds_port_number = false;
  bool reuses_address = false;
  std::optional<bool> own_family_only;
  std::uint8_t type_of_service = 0;
  std::uint8_t service_level = 0;
  std::uint8_t ack_timeout = 14;
  ibv_sa_path_rec path{};

  int backlog = 0;
  int unfetched_requests = 0;
  /// A passive id gets no event until it is accepted.
  bool deaf = false;

  Id* peer = nullptr;
  Offer own;
  Offer theirs;
  std::optional<RejectReason> rejected_with;
  Bytes rejection;
  bool connecting = false;
  /// The peer sent an MRA, so each retry waits about a minute longer.
  bool peer_is_busy = false;
  /// When the id's last message arrives, so that the next one cannot overtake it.
  Time last_arrival{};

  std::vector<Membership> memberships;
};

void remove_ids_on(const Device& device);
/// The context that librdmacm keeps for a device.
Context& cm_context_of(Device& device);

int bind_id(Id& id, const sockaddr* address);
/// The status of the event that ends a resolution of `id.remote`.
int resolve_now(Id& id);
/// The listener that a request from `client` reaches at `port`, if any.
Id* listener_for(const Id& client, const Port& port);
/// Whether the request gets as far as rdma_cm, which then finds no listener for its address.
bool has_other_listener(const Id& client, const Port& port);

// Messages between connection managers, in cm_protocol.cpp.
void send_request(Id& id);
void send_reply(Id& id);
void send_ready(Id& id);
void send_rejection(Id& id, RejectReason reason, Bytes private_data);
void send_disconnect(Id& id);
void answer_disconnect(Id& id);
void become_established(Id& id);
/// Tells the peer whatever destroying `id` in this phase tells it.
void abandon(Id& id);

/// Moves the id's own QP through INIT and RTR to RTS. Returns an errno value.
int ready_own_qp(Id& id);
void fail_own_qp(Id& id);
/// What librdmacm does for a join as it hands out the event.
void attach_own_qp(Event& event);

}  // namespace ibrelay::model
