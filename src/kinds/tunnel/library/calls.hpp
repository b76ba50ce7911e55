#pragma once

#include <rdma/rdma_cma.h>

#include <map>

#include "kinds/tunnel/library/rc_qp.hpp"

namespace ibrelay::host {

/// Follows a program's rdma_cm ids, which it knows by the kernel's handles.
///
/// An id whose peer is on the other fabric really connects to a relay, which connects onward. So
/// its events, timeouts and descriptor are the kernel's own. Only its peer's address is put back.
class Calls final : private LinkObserver {
 public:
  using Id = std::uint32_t;

  Calls(Core& core, Links& links, const PortViews& views);

  /// The program has made an id.
  void add(Id id, int port_space);
  /// Before an address is resolved: replaces a far `destination` with a relay. `bound` is the id's
  /// port, if it has one. Returns an errno value.
  int redirect(Id id, Address& destination, const PortView* bound);
  /// The address of an id's true peer, if that is far.
  [[nodiscard]] std::optional<Address> peer_of(Id id);
  /// Before a connect request leaves.
  void announce_connect(Id id, std::uint16_t source_port);
  /// Asks who is behind a connect request from this QP number and address, if a relay has sent it.
  void identify(Id id, std::uint32_t qp_number, const Address& source);
  /// Whether the request is for another job, so that the program must not see it.
  [[nodiscard]] bool is_foreign(Id id);
  [[nodiscard]] bool is_for_datagrams(Id id);
  /// Puts right any event but a request.
  void restore(Id id, rdma_cm_event& event);
  /// Puts right the attributes that the kernel gives for the QP of an id on this port.
  void note_attributes(Id id, const PortView* view, ibv_qp_attr& attributes, int mask);
  void forget(Id id);

  /// Whether these attributes for RTR came from rdma_cm. The caller holds the core's lock.
  [[nodiscard]] bool has_given(const ibv_qp_attr& attributes) const {
    return destinations_.contains(destination_in(attributes));
  }
  /// The call that these attributes for RTR came from. The caller holds the core's lock.
  [[nodiscard]] std::optional<Peer> peer_in(const ibv_qp_attr& attributes) const;

 private:
  /// A QP's or a call's number, and the LID and GID of its port.
  using Destination = std::tuple<std::uint32_t, std::uint16_t, wire::Ip>;
  struct Call {
    std::size_t relay;
    Address peer;
    /// From the connect until its answer.
    std::optional<wire::Dial> dial;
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

  std::optional<std::size_t> choose_relay(const PortView* view, Core::Guard& guard);
  [[nodiscard]] Call* call_of(Id id);
  void remove(Id id);
  void translate_rejection(rdma_cm_event& event);
  void undial(Call& call);
  void tell_relay(std::size_t relay, const wire::Message& message) const;

  Core& core_;
  Links& links_;
  const PortViews& views_;
  std::size_t turn_;
  std::map<Id, Entry> entries_;
  /// With the relay, for a call.
  std::map<Destination, std::optional<std::size_t>> destinations_;
  /// Identify's that have been sent, with their answers once they come.
  std::map<std::pair<const RelayLink*, std::uint32_t>, std::optional<wire::Caller>> questions_;
};

}  // namespace ibrelay::host
