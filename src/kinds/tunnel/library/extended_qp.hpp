#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace ibrelay::host {

/// While it exists, a QP's ibv_wr_* calls build ordinary requests, and ibv_wr_complete posts them
/// with ibv_post_send. The QP must have been made with send_ops_flags.
class ExtendedQp {
 public:
  /// The send_ops_flags that a program may ask for.
  static constexpr std::uint64_t known_operations =
      (2 * IBV_QP_EX_WITH_LOCAL_INV - 1) | IBV_QP_EX_WITH_SEND_WITH_INV;

  /// Hold one while the real QP moves to RTS, because libmlx5 then reinstalls its own wr_complete.
  /// It keeps the program from opening a batch until the library's function is back in place.
  class Transition {
   public:
    /// Does nothing for a QP that is not extended.
    explicit Transition(std::optional<ExtendedQp>& qp);
    Transition(const Transition&) = delete;
    Transition& operator=(const Transition&) = delete;
    ~Transition();

   private:
    ExtendedQp* qp_;
  };

  explicit ExtendedQp(ibv_qp* qp);
  ExtendedQp(const ExtendedQp&) = delete;
  ExtendedQp& operator=(const ExtendedQp&) = delete;
  ~ExtendedQp();

 private:
  struct PendingRequest {
    ibv_send_wr request{};
    std::vector<ibv_sge> entries;
    std::vector<std::byte> inline_data;
  };

  static ExtendedQp& of(ibv_qp_ex* handle);
  void install_operations();
  void install_setters();
  void install_completion();
  ibv_send_wr& begin(ibv_wr_opcode opcode, std::uint32_t key = 0, std::uint64_t address = 0);
  PendingRequest& current() { return requests_.at(count_ - 1); }
  void set_inline(std::span<const ibv_data_buf> buffers);
  int complete();

  ibv_qp_ex* handle_;
  ibv_qp_ex provider_{};
  /// Held from ibv_wr_start to ibv_wr_complete.
  std::mutex mutex_;
  /// The first `count_` are in use. The rest keep their memory for the next batch.
  std::deque<PendingRequest> requests_;
  std::size_t count_ = 0;
};

}  // namespace ibrelay::host
