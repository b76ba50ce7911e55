#pragma once

#include <rdma/rdma_cma.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

#include "ibrelay/address.hpp"
#include "ibrelay/handle.hpp"

// Owners of rdma_cm objects.
namespace ibrelay {

/// A fetched event, acknowledged on destruction. Destroy it before the id that it names.
class CmEvent : public Handle<rdma_cm_event, rdma_ack_cm_event> {
 public:
  explicit CmEvent(rdma_cm_event* event) : Handle(event, "rdma_get_cm_event") {}

  /// The peer's private data, padded with zeros to the most that the message could carry.
  [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
};

/// An event channel whose descriptor does not block.
class EventChannel : public Handle<rdma_event_channel, rdma_destroy_event_channel> {
 public:
  EventChannel();

  /// The next event, if one is waiting.
  [[nodiscard]] std::optional<CmEvent> poll() const;
};

/// Attributes and mask for one call of ibv_modify_qp.
struct QpTransition {
  ibv_qp_attr attributes{};
  int mask = 0;
};

class CmId : public Handle<rdma_cm_id, rdma_destroy_id> {
 public:
  CmId() = default;
  CmId(const EventChannel& channel, rdma_port_space space);
  /// Takes ownership of the new id in a connect request.
  explicit CmId(rdma_cm_id* id) : Handle(id, "rdma_get_cm_event") {}

  void bind(Address address) const;
  void listen(int backlog) const;
  /// The timeout for a first resolve_address(), given the whole time allowed. Linux can miss a very
  /// quick ARP reply until the timeout expires. So try first with this short timeout, and after
  /// ETIMEDOUT try again with the whole one.
  static constexpr std::chrono::milliseconds first_try_of(std::chrono::milliseconds whole) {
    return std::clamp(whole / 4, std::chrono::milliseconds(1), std::chrono::milliseconds(50));
  }
  /// An empty `source` leaves the choice to the routing table.
  void resolve_address(Address source, Address destination,
                       std::chrono::milliseconds timeout) const;
  void resolve_route(std::chrono::milliseconds timeout) const;
  void set_type_of_service(std::uint8_t type_of_service) const;

  void connect(rdma_conn_param parameters) const;
  void accept(rdma_conn_param parameters) const;
  void reject(std::span<const std::byte> private_data) const;
  /// Completes a connect whose id has no QP of its own.
  void establish() const;
  /// Starts a disconnect or answers one. Returns whether the kernel took the request.
  bool disconnect() const noexcept;

  /// The attributes that move a QP which this id does not own into `state`.
  [[nodiscard]] QpTransition transition_to(ibv_qp_state state) const;
  [[nodiscard]] Address local_address() const { return Address(rdma_get_local_addr(get())); }
  [[nodiscard]] Address peer_address() const { return Address(rdma_get_peer_addr(get())); }
};

}  // namespace ibrelay
