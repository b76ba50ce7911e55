#pragma once

#include <deque>
#include <unordered_map>

#include "kinds/tunnel/library/device.hpp"
#include "kinds/tunnel/library/spin_lock.hpp"

namespace ibrelay::host {

class Companion;
class DatagramQp;

/// A program's CQ in which some completions must be translated: the relay's acknowledgements, which
/// companions receive, and datagrams that came through a relay. Messages from far peers are
/// counted.
class Cq {
 public:
  Cq(Device& its_device, ibv_cq* handle);
  Cq(const Cq&) = delete;
  Cq& operator=(const Cq&) = delete;
  ~Cq();

  /// A wr_id that marks a request as the library's own. It has 47 random bits and the top bit set,
  /// so a program is most unlikely to use the same.
  static std::uint64_t new_tag();

  /// Redirects the program's polls of this CQ to poll() from now on.
  void intercept();
  // These register a QP that completes here, by its number. Null removes it.
  void set_companion(std::uint32_t number, Companion* companion);
  /// The CQ counts the messages that an RC QP receives.
  void set_receiver(std::uint32_t number, std::atomic<std::uint32_t>* messages);
  void set_datagram_qp(std::uint32_t number, DatagramQp* qp);

  /// Drops the waiting completions of a QP that is reset or destroyed, as its provider would.
  void purge(std::uint32_t number);

  int poll(int max_entries, ibv_wc* completions);

  // The caller of these holds the lock.
  /// Polls all that the real CQ holds, and keeps the results for the program's next polls.
  void absorb();
  /// Raises an event on the CQ's channel, if it has one, for completions that append() has added.
  void wake_program();
  /// The place for the next completion that the program is to see.
  ibv_wc& append() { return next_ != end_ ? *next_++ : append_waiting(); }

  [[nodiscard]] ibv_cq* handle() const { return handle_; }
  [[nodiscard]] std::uint32_t capacity() const { return static_cast<std::uint32_t>(handle_->cqe); }

  Device& device;
  /// Also guards the send queues and the companions that complete here.
  SpinLock lock;

 private:
  void flush_own_receive();

  static constexpr int batch_size = 64;

  /// Returns what the provider has returned.
  int poll_batch(int max_entries);
  [[gnu::noinline]] ibv_wc& append_waiting() { return waiting_.emplace_back(); }
  void count_message(std::uint32_t qp_number);
  void translate(ibv_wc& completion);
  void translate_polled();

  ibv_cq* handle_;
  decltype(ibv_context_ops::poll_cq) poll_provider_;
  /// During a poll, the part of the program's array that is still empty.
  ibv_wc* next_ = nullptr;
  ibv_wc* end_ = nullptr;
  Companion* recent_ = nullptr;
  /// One acknowledgement can stand for more completions than a poll asks for.
  std::deque<ibv_wc> waiting_;
  /// What has been polled from the real CQ, and is yet to be translated.
  ibv_wc* next_polled_ = nullptr;
  ibv_wc* polled_end_ = nullptr;
  std::array<ibv_wc, batch_size> polled_{};
  std::unordered_map<std::uint32_t, Companion*> companions_;
  std::unordered_map<std::uint32_t, DatagramQp*> datagram_qps_;
  std::unordered_map<std::uint32_t, std::atomic<std::uint32_t>*> receivers_;
  /// The QP whose flush wakes the program. It is made at the first failure.
  QueuePair waker_;
  /// Whether such a flush has yet to be polled.
  bool is_waking_ = false;
};

}  // namespace ibrelay::host
