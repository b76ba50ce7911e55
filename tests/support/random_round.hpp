#pragma once

#include <string>

#include "ibrelay/verbs.hpp"
#include "support/random_plan.hpp"

namespace ibrelay::random_verbs {

/// The calls that the tunnel's library replaces. Where there is no LD_PRELOAD, a test does that.
class Verbs {
 public:
  virtual ~Verbs() = default;
  virtual ibv_gid gid(ibv_context* context, int index);
  virtual ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) {
    return ibv_reg_mr(pd, address, length, access);
  }
  virtual int dereg_mr(ibv_mr* region) { return ibv_dereg_mr(region); }
  virtual ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
    return ibv_create_qp(pd, wanted);
  }
  virtual int modify_qp(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
    return ibv_modify_qp(qp, &attributes, mask);
  }
  virtual int destroy_qp(ibv_qp* qp) { return ibv_destroy_qp(qp); }
  virtual int destroy_cq(ibv_cq* cq) { return ibv_destroy_cq(cq); }
};

/// Port 1 of an open device.
struct Port {
  Verbs& verbs;
  ibv_context* context;
  /// Not used on InfiniBand.
  std::uint8_t gid_index = 1;
  /// Whether the device has ibv_wr_*. Extended CQs are apart, as some of Soft-RoCE's are broken.
  bool has_extended_qps = false;
  bool has_extended_cqs = false;
};

/// What one program tells the other.
struct Card {
  ibv_gid gid;
  std::uint64_t address;
  std::uint32_t qp_number;
  std::uint32_t key;
  /// Of a region over the same memory that allows nothing remote.
  std::uint32_t private_key;
  std::uint32_t lid;
};

/// One program's part in a round. Both connect(), then both step() until done, then both report().
class Round {
 public:
  Round(const Port& port, const Plan& plan, std::size_t side);
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round();

  [[nodiscard]] Card card() const;
  void connect(const Card& peer);
  /// Once both are connected.
  void begin();
  /// Posts what fits, and takes completions. Returns whether its last request has completed.
  bool step();
  /// Readable when step() has more to do.
  [[nodiscard]] int fd() const { return channel_->fd; }
  /// Every completion, and a checksum of the memory, in words.
  std::string report();

  [[nodiscard]] const std::vector<ibv_wc>& sends() const { return sends_; }
  [[nodiscard]] const std::vector<ibv_wc>& receives() const { return receives_; }
  [[nodiscard]] ibv_qp* qp() const { return qp_; }

 private:
  void make_queues();
  void post_receives();
  [[nodiscard]] std::vector<ibv_sge> entries_for(const std::vector<Range>& ranges) const;
  [[nodiscard]] ibv_send_wr request_for(std::size_t index, std::vector<ibv_sge>& entries) const;
  void post(std::size_t end);
  void post_extended(const ibv_send_wr& request) const;
  bool poll(ibv_wc& completion) const;
  void take_completions();

  Port port_;
  const Plan& plan_;
  std::size_t side_;
  const Side& own_;
  bool is_extended_;
  std::vector<std::uint8_t> memory_;
  ProtectionDomain domain_;
  CompletionChannel channel_;
  ibv_mr* region_ = nullptr;
  ibv_mr* private_region_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_cq_ex* extended_cq_ = nullptr;
  ibv_srq* srq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  Card peer_{};

  std::size_t posted_ = 0;
  std::size_t completed_ = 0;
  std::vector<ibv_wc> sends_;
  std::vector<ibv_wc> receives_;
};

}  // namespace ibrelay::random_verbs
