#pragma once

#include <rdma/rdma_cma.h>

#include <map>

#include "kinds/tunnel/library/rc_qp.hpp"

namespace ibrelay::host {

/// Tracks a program's rdma_cm ids, by the kernel's handles for them.
///
/// An id whose peer is on the other fabric really connects to a relay, which connects onward. So
/// its events, timeouts and file descriptor are the kernel's own, and only the peer's address has
/// to be translated.
class Calls final : private LinkObserver {
 public:
  using Id = std::uint32_t;

  Calls(Runtime& runtime, Links& links, const PortViews& views, const LocalPorts& ports);

  /// Records an id that the program has created.
  void add(Id id, int port_space);
  /// Call this before an address is resolved. If `destination` is on the other fabric, it is
  /// replaced with a relay's address, and a `source` that is empty with that of the link to the
  /// relay. Returns an errno value.
  int redirect(Id id, Address& source, Address& destination);
  /// The address of a relay that leads to `destination`, if that is on the other fabric.
  [[nodiscard]] std::optional<Address> relay_of(const Address& destination);
  /// The address of an id's true peer, if that is on the other fabric.
  [[nodiscard]] std::optional<Address> peer_of(Id id);
  /// Tells the relay the true destination of a connect request. Call this before sending it.
  void announce_connect(Id id, const Address& source);
  /// If a relay sent the connect request with this QP number and source, asks it for the true
  /// source, and waits for the answer.
  void identify(Id id, std::uint32_t qp_number, const Address& source);
  /// Whether the request is for another job, so that the program must not see it.
  [[nodiscard]] bool is_foreign(Id id);
  [[nodiscard]] bool is_for_datagrams(Id id);
  /// Translates any event but a connect request into what a direct connection would have given.
  void translate_event(Id id, rdma_cm_event& event);
  /// Translates the result of rdma_init_qp_attr for an id on the port `view`, and records the
  /// destination in it, so that the QP's move to RTR can be matched with its id. The path leads to
  /// the true peer, because UCX connects other QPs along it.
  void translate_qp_attributes(Id id, const PortView* view, ibv_qp_attr& attributes, int mask);
  void forget(Id id);

  /// Whether these attributes for RTR came from rdma_cm. The caller holds the runtime's lock.
  [[nodiscard]] bool came_from_cm(const ibv_qp_attr& attributes) const {
    return destinations_.contains(destination_in(attributes));
  }
  /// The call that these attributes for RTR came from. The caller holds the runtime's lock.
  [[nodiscard]] std::optional<Peer> peer_in(const ibv_qp_attr& attributes) const;

 private:
  /// A QP's or a call's number, and the LID and GID of its port.
  using Destination = std::tuple<std::uint32_t, std::uint16_t, wire::Ip>;
  struct Call {
    Address relay;
    Address peer;
    /// The peer's port, once a relay has said which that is.
    std::optional<wire::PortName> port;
    /// Set from the connect request until its answer, so that it can be sent again on a new link.
    std::optional<wire::ConnectTarget> target;
  };
  struct Entry {
    int port_space = RDMA_PS_TCP;
    bool is_foreign = false;
    std::optional<Call> call;
    std::optional<Destination> destination;
  };

  static Destination destination_in(const ibv_qp_attr& attributes);
  void on_up(const LinkPointer& link) override;
  void on_message(const LinkPointer& link, const wire::Message& message) override;
  void on_down(const LinkPointer& link) override;

  /// Asks the relay at this address, whatever its port, who is at the other end of a call.
  std::pair<wire::PeerInfo, Address> ask_relay(const Address& relay, std::uint32_t call,
                                               Runtime::Guard& guard);
  [[nodiscard]] Call* call_of(Id id);
  void remove(Id id);
  void translate_rejection(const Call& call, rdma_cm_event& event);
  void cancel_connect(Call& call);
  void tell_relay(const Address& relay, const wire::Message& message) const;

  Runtime& runtime_;
  Links& links_;
  const PortViews& views_;
  const LocalPorts& ports_;
  std::size_t next_relay_;
  std::map<Id, Entry> entries_;
  /// The destinations that rdma_cm has given to the program. Those of calls map to their peer.
  std::map<Destination, std::optional<Peer>> destinations_;
  /// The PeerQuery messages that have been sent, with their answers once they arrive.
  std::map<std::pair<const RelayLink*, std::uint32_t>, std::optional<wire::PeerInfo>> queries_;
};

}  // namespace ibrelay::host
