#pragma once

#include "kinds/tunnel/library/calls.hpp"
#include "kinds/tunnel/library/datagram_qp.hpp"
#include "kinds/tunnel/library/extended_cq.hpp"

namespace ibrelay::host {

/// Stands in for the verbs that change and destroy QPs, CQs and address handles, and decides which
/// peers are on the other fabric. Functions that return an int return an errno value.
class QueuePairs final : private LinkObserver {
 public:
  QueuePairs(Core& core, Links& links, const PortViews& views, const Calls& calls);

  void add(Device& device, ibv_qp* qp, const ibv_qp_cap& capacity, bool signals_all,
           bool is_extended);
  int modify(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  int query(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial);
  int destroy(ibv_qp* qp);

  void add(ibv_cq_ex* cq);
  int destroy(ibv_cq* cq);

  ibv_ah* create_address(ibv_pd* pd, ibv_ah_attr* attributes);
  static int destroy(ibv_ah* address);

  /// Lets go of what the program left on a device that it is closing.
  void forget(const Device& device);
  /// For the library's thread, with the core's lock. Returns when it is next due.
  os::TimePoint tend();

 private:
  struct Entry {
    Qp qp;
    std::uint32_t qkey = 0;
    std::unique_ptr<RcQp> connection;
    std::unique_ptr<DatagramQp> datagrams;
  };

  void on_up(const LinkPointer& link) override;
  void on_message(const LinkPointer& link, const wire::Message& message) override;
  void on_down(const LinkPointer& link) override;

  int modify_directly(Entry& entry, ibv_qp_attr attributes, int mask, Core::Guard& guard);
  [[nodiscard]] std::optional<Peer> far_peer_in(const Entry& entry,
                                                const ibv_qp_attr& attributes) const;
  int connect(Entry& entry, const Peer& peer, const ibv_qp_attr& attributes, int mask);
  /// Complains and returns an errno value, unless peers can name the port by this path's source.
  int check_source(ibv_context* context, const PortView* view, const ibv_ah_attr& path);
  /// Hands the QP back to its provider.
  void detach(Entry& entry);
  os::TimePoint answer_challenges();
  void tend_soon();
  Cq& cq_for(Device& device, ibv_cq* handle);

  Core& core_;
  Links& links_;
  const PortViews& views_;
  const Calls& calls_;
  std::map<const ibv_cq*, Cq> cqs_;
  std::map<const ibv_cq*, ExtendedCq> extended_cqs_;
  std::map<const ibv_qp*, Entry> entries_;
  /// By the id that the relays know.
  std::map<std::uint32_t, RcQp*> connections_;
  std::map<std::uint32_t, DatagramQp*> datagram_qps_;
  /// The connections whose proofs may be under way.
  std::set<std::uint32_t> challenged_;
  os::TimePoint next_round_ = os::never;
};

}  // namespace ibrelay::host
