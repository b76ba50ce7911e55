#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "kinds/tunnel/library/device.hpp"
#include "kinds/tunnel/library/spin_lock.hpp"

namespace ibrelay::host {

class DatagramQp;
class SendQueue;

/// A program's CQ in which some completions must be translated: the relay's acknowledgements, which
/// companions receive, and datagrams that came through a relay.
class Cq {
 public:
  Cq(Device& its_device, ibv_cq* handle);
  Cq(const Cq&) = delete;
  Cq& operator=(const Cq&) = delete;
  ~Cq();

  /// A wr_id that marks a request as the library's own. It has 47 random bits and the top bit set,
  /// so a program is most unlikely to use the same.
  static std::uint64_t new_tag();

  // These register a QP that completes here, by its number. Null removes it.
  void set_companion(std::uint32_t number, SendQueue* queue);
  void set_datagram_qp(std::uint32_t number, DatagramQp* qp);

  /// Sets whether the program's QP will complete a proof's read here, as it does with sq_sig_all.
  void expect_proof(std::uint32_t number, bool is_expected);
  /// Removes the completion of a proof's read, for which the program has left no room in the CQ.
  /// The program's own completions before it are stashed for its next polls. Returns false if the
  /// completion has not arrived yet.
  bool remove_proof(std::uint32_t number);
  /// Drops the stashed completions of a QP that is reset or destroyed, as its provider would.
  void purge(std::uint32_t number);

  int poll(int max_entries, ibv_wc* completions);

  Device& device;
  /// Also guards the send queues that complete here.
  SpinLock lock;

 private:
  /// Returns whether the program is to see the completion.
  bool translate(ibv_wc& completion);
  void translate_datagram(ibv_wc& completion);
  int fetch(int max_entries, ibv_wc* completions);
  int fetch_stashed(int max_entries, ibv_wc* completions);
  int poll_after_drop(int index, int found, int max_entries, ibv_wc* completions);
  /// Redirects the program's polls of this CQ to poll() from now on.
  void intercept();

  ibv_cq* handle_;
  decltype(ibv_context_ops::poll_cq) poll_provider_;
  std::unordered_map<std::uint32_t, SendQueue*> companions_;
  SendQueue* recent_ = nullptr;
  std::unordered_map<std::uint32_t, DatagramQp*> datagram_qps_;
  std::unordered_set<std::uint32_t> expected_proofs_;
  std::deque<ibv_wc> stashed_;
};

}  // namespace ibrelay::host
