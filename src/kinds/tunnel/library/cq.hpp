#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "kinds/tunnel/library/device.hpp"
#include "kinds/tunnel/library/spin_lock.hpp"

namespace ibrelay::host {

class DatagramQp;
class SendQueue;

/// A program's CQ that holds completions which the library must put right: acknowledgements that
/// come to companions, and datagrams that come from a relay.
class Cq {
 public:
  Cq(Device& its_device, ibv_cq* handle);
  Cq(const Cq&) = delete;
  Cq& operator=(const Cq&) = delete;
  ~Cq();

  /// A wr_id for one companion's receives, which no program will use but by a chance of 2^-48.
  static std::uint64_t new_tag();

  // By QP number. Null removes one.
  void set_companion(std::uint32_t number, SendQueue* queue);
  void set_datagram_qp(std::uint32_t number, DatagramQp* qp);

  /// Says whether one of the program's QPs will complete a tagged request of the library's here.
  void set_awaited(std::uint32_t number, bool is_awaited);
  /// Takes that completion out of the CQ, which the program has not sized for it. The program's own
  /// completions before it are kept for its next polls. Returns false if it has yet to come.
  bool remove_awaited(std::uint32_t number);
  /// Drops the kept completions of a QP that is reset or destroyed, as its provider would.
  void purge(std::uint32_t number);

  int poll(int most, ibv_wc* completions);

  Device& device;
  /// Also guards the send queues that complete here.
  SpinLock lock;

 private:
  /// Returns whether the program is to see the completion.
  bool restore(ibv_wc& completion);
  void restore_datagram(ibv_wc& completion);
  int fetch(int most, ibv_wc* completions);
  int fetch_kept(int most, ibv_wc* completions);
  int poll_past(int index, int found, int most, ibv_wc* completions);
  /// Sends the program's polls of this CQ here from now on.
  void divert();

  ibv_cq* handle_;
  decltype(ibv_context_ops::poll_cq) poll_provider_;
  std::unordered_map<std::uint32_t, SendQueue*> companions_;
  SendQueue* recent_ = nullptr;
  std::unordered_map<std::uint32_t, DatagramQp*> datagram_qps_;
  std::unordered_set<std::uint32_t> awaited_;
  std::deque<ibv_wc> kept_;
};

}  // namespace ibrelay::host
