#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "pretend_card/rings.hpp"

namespace ibrelay::pretend_card {

/// Gives the QPs and CQs of any verbs device a ConnectX's rings, and carries out what a driver
/// writes to them with that device's own verbs. It takes no lock.
class CardOverVerbs {
 public:
  /// `notify` is to give the CQ's channel an event.
  CardOverVerbs(std::uint32_t completion_size, std::function<void(ibv_cq*)> notify);
  ~CardOverVerbs();

  /// As mlx5dv_create_qp, with a QP that has just been made.
  void adopt(ibv_qp* qp, const ibv_qp_cap& capacity, const mlx5dv_qp_init_attr& own);
  /// As mlx5dv_init_obj.
  void describe(const mlx5dv_obj& object, std::uint64_t type);
  [[nodiscard]] bool has(ibv_cq* cq) const { return cqs_.contains(cq); }

  // Call these just before the device destroys it. A QP's entries stay in their rings.
  void forget(ibv_qp* qp);
  void forget(ibv_cq* cq);
  /// Call this just before the device resets it. Its rings start again, as libmlx5 has them do.
  void reset(ibv_qp* qp);

  /// Posts all that drivers have announced since the last call, and notices who has armed a CQ.
  void read_rings();
  /// Moves the device's completions into their ring, or into every ring.
  void write_completions(ibv_cq* cq);
  void write_completions();

 private:
  struct Cq;
  struct Qp;
  /// What a driver writes to announce work. They lie side by side, so that looking at all is quick.
  struct Bells {
    std::array<__be32, 2> record{};
    std::uint64_t doorbell = 0;
    __be32 receives_seen = 0;
    /// Null while they are not in use.
    Qp* owner = nullptr;
  };

  void post_receives(Qp& qp);
  void post_send(Qp& qp, SendEntry entry);

  std::uint32_t completion_size_;
  std::function<void(ibv_cq*)> notify_;
  std::map<ibv_cq*, std::unique_ptr<Cq>> cqs_;
  /// By a serial number, which is in each wr_id. QP numbers are reused.
  std::map<std::uint32_t, std::unique_ptr<Qp>> qps_;
  std::deque<Bells> bells_;
  std::uint32_t last_serial_ = 0;
};

}  // namespace ibrelay::pretend_card
