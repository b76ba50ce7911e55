#pragma once

#include "kinds/tunnel/library/calls.hpp"
#include "kinds/tunnel/library/companions.hpp"
#include "kinds/tunnel/library/datagram_qp.hpp"
#include "kinds/tunnel/library/extended_cq.hpp"

namespace ibrelay::host {

/// Implements the interposed verbs that modify and destroy QPs, CQs and address handles, and
/// decides which peers are on the other fabric. Functions that return an int return an errno value.
class QueuePairs final : private LinkObserver {
 public:
  QueuePairs(Runtime& runtime, Links& links, const PortViews& views, Peers& peers,
             const Calls& calls);

  void add(Device& device, ibv_qp* qp, const ibv_qp_cap& capacity, bool signals_all,
           bool is_extended);
  int modify(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  int query(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial);
  int destroy(ibv_qp* qp);

  void add(ibv_cq_ex* cq);
  int destroy(ibv_cq* cq);

  ibv_ah* create_address(ibv_pd* pd, ibv_ah_attr* attributes);
  static int destroy(ibv_ah* address);

  /// Drops the records of the QPs and CQs that the program left on a device that it is closing.
  void forget(const Device& device);
  /// Runs the connections' timers, on the library's thread and under the runtime's lock. Returns
  /// when it must next be called.
  os::TimePoint run_timers();
  /// The caller holds the runtime's lock.
  void warn_of_absent_peers();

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

  int modify_directly(Entry& entry, ibv_qp_attr attributes, int mask, Runtime::Guard& guard);
  int connect(Entry& entry, const Peer& peer, const ibv_qp_attr& attributes, int mask);
  /// Stops tunnelling the QP, so that its provider serves it again.
  void detach(Entry& entry);
  os::TimePoint answer_challenges();
  void run_timers_soon();
  Cq& cq_for(Device& device, ibv_cq* handle);

  Runtime& runtime_;
  Links& links_;
  const PortViews& views_;
  Peers& peers_;
  const Calls& calls_;
  std::map<const ibv_cq*, Cq> cqs_;
  std::map<const ibv_cq*, ExtendedCq> extended_cqs_;
  Companions companions_{runtime_};
  std::map<const ibv_qp*, Entry> entries_;
  /// The send CQ and the receive CQ of each entry.
  std::multiset<const ibv_cq*> cqs_in_use_;
  /// These two are keyed by the id that the QP has in messages to the relays.
  std::map<std::uint32_t, RcQp*> connections_;
  std::map<std::uint32_t, DatagramQp*> datagram_qps_;
  /// The ports on which a UD QP was made before they had a relay. Such a QP's posts go straight to
  /// its provider, which must never be given a FarAddress.
  std::set<std::pair<const ibv_context*, std::uint8_t>> ports_with_plain_datagrams_;
  /// The connections whose proofs may be under way.
  std::set<std::uint32_t> challenged_;
  os::TimePoint next_timers_ = os::never;
};

}  // namespace ibrelay::host
