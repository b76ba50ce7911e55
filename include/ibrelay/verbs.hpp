#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ibrelay/handle.hpp"

// Owners of verbs objects. Each must be destroyed before the objects it was made from.
namespace ibrelay {

/// The RDMA devices present now; none if the kernel has no RDMA support.
std::vector<std::string> device_names();

/// An open device.
class Context : public Handle<ibv_context, ibv_close_device> {
 public:
  Context() = default;
  explicit Context(std::string_view device_name);

  [[nodiscard]] ibv_device_attr query_device() const;
  [[nodiscard]] ibv_port_attr query_port(std::uint8_t port) const;
};

class ProtectionDomain : public Handle<ibv_pd, ibv_dealloc_pd> {
 public:
  ProtectionDomain() = default;
  explicit ProtectionDomain(ibv_context* context);
};

class MemoryRegion : public Handle<ibv_mr, ibv_dereg_mr> {
 public:
  MemoryRegion() = default;
  /// `access` is a set of ibv_access_flags. The bytes must outlive the region.
  MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> bytes, unsigned access);
};

/// A completion channel whose descriptor does not block.
class CompletionChannel : public Handle<ibv_comp_channel, ibv_destroy_comp_channel> {
 public:
  CompletionChannel() = default;
  explicit CompletionChannel(ibv_context* context);

  /// Fetches and acknowledges every waiting notification. Returns whether there was one.
  bool clear() const noexcept;
};

class CompletionQueue : public Handle<ibv_cq, ibv_destroy_cq> {
 public:
  CompletionQueue() = default;
  CompletionQueue(ibv_context* context, int entries, ibv_comp_channel* channel = nullptr,
                  int completion_vector = 0);
};

class QueuePair : public Handle<ibv_qp, ibv_destroy_qp> {
 public:
  QueuePair() = default;
  QueuePair(const ProtectionDomain& domain, ibv_qp_init_attr attributes);
  /// Takes the result of another call that makes a QP, which is null with errno set if it failed.
  QueuePair(ibv_qp* pair, std::string_view call) : Handle(pair, call) {}

  void modify(ibv_qp_attr attributes, int mask) const;
  /// Moves the QP to the error state, which flushes its work. Returns whether that succeeded.
  bool fail() const noexcept;
};

class SharedReceiveQueue : public Handle<ibv_srq, ibv_destroy_srq> {
 public:
  SharedReceiveQueue() = default;
  SharedReceiveQueue(ibv_context* context, ibv_srq_init_attr_ex attributes)
      : Handle(ibv_create_srq_ex(context, &attributes), "ibv_create_srq_ex") {}
};

class AddressHandle : public Handle<ibv_ah, ibv_destroy_ah> {
 public:
  AddressHandle() = default;
  AddressHandle(const ProtectionDomain& domain, ibv_ah_attr attributes);
};

/// Makes reads of an event descriptor fail with EAGAIN instead of blocking.
void set_nonblocking(int descriptor);

}  // namespace ibrelay
