#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"

// Two ends on one device, for cases that must give the same results on the model and in the lab.
namespace ibrelay::verbs_cases {

/// The ways in which devices rightly differ.
struct Traits {
  /// Faults get Soft-RoCE's statuses, and not those of the InfiniBand specification.
  bool soft_roce_errors = false;
  bool is_roce = false;
  /// Arming a CQ raises an event at once if the CQ holds a completion that has not been polled.
  bool notifies_of_unpolled = false;
};

/// Where the cases run. on_model.cpp and on_device.cpp each define these.
std::shared_ptr<void> set_up_device();
std::string local_address();
Traits traits_of(ibv_context* context);
void pass_a_millisecond();

/// Throws if the condition does not come true.
void await(const std::function<bool()>& condition);
/// Long enough for anything that was going to happen.
void let_things_settle();
bool is_readable(int descriptor);

struct End {
  /// Fetches the next event, and throws if it is of another type.
  [[nodiscard]] CmEvent expect(rdma_cm_event_type type) const;
  void make_queue_pair();
  void ready_queue_pair() const;

  [[nodiscard]] std::uint64_t address(std::size_t offset) const;
  void receive(std::uint64_t work_id, std::size_t offset, std::uint32_t length) const;
  /// Signalled, unless `request` has other flags.
  void post(ibv_send_wr request, std::size_t offset = 0, std::uint32_t length = 0) const;
  [[nodiscard]] ibv_wc completion() const;
  [[nodiscard]] bool has_no_completion() const;
  [[nodiscard]] ibv_qp_attr attributes() const;

  alignas(8) std::array<char, 1024> memory{};
  EventChannel channel;
  CmId id;
  ProtectionDomain domain;
  MemoryRegion region;
  CompletionChannel notifications;
  CompletionQueue queue;
  QueuePair qp;
  /// Changes the attributes that rdma_cm suggests.
  std::function<void(ibv_qp_attr&)> adjust;
};

struct Pair {
  explicit Pair(rdma_port_space port_space = RDMA_PS_TCP);

  /// The steps of connect(), each of which returns the event that it causes at the other end.
  CmEvent request(rdma_conn_param parameters = usual);
  CmEvent accept(rdma_conn_param parameters = usual);
  void establish();
  void connect();
  [[nodiscard]] Traits traits() const { return traits_of(client.id->verbs); }

  static constexpr rdma_conn_param usual{
      .responder_resources = 1, .initiator_depth = 1, .retry_count = 6, .rnr_retry_count = 7};

  std::shared_ptr<void> device = set_up_device();
  End client;
  End server;
  CmId listener;
};

}  // namespace ibrelay::verbs_cases
