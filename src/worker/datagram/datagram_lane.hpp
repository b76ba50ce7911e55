#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "rdma/grh.hpp"
#include "rdma/queues/verbs.hpp"
#include "worker/common/drops.hpp"
#include "worker/common/ring.hpp"
#include "worker/task.hpp"

namespace ibrelay::worker {

/// A received datagram's completion and GRH, which say where replies must go.
struct FirstSender {
  ibv_wc completion;
  ibv_grh grh{};
};

struct Captured {
  ibv_wc completion;
  /// The GRH, then the payload.
  std::vector<std::byte> bytes;
};

/// Where a lane sends copies of its datagrams.
struct CaptureSink {
  /// The bytes that may still be copied, as DatagramLane::capture_cost() counts them.
  std::shared_ptr<std::atomic<std::int64_t>> room;
  /// It is called on the control thread.
  std::function<void(const Captured&)> write;
};

/// One direction of a flow or a bridge. A payload is sent from where it was received, behind its
/// GRH. Some datagrams are dropped, so slots return through a free list and not in ring order.
class DatagramLane final : public Task {
 public:
  /// A datagram that has a GRH is known by its GID, and any other by its LID.
  struct Sender {
    Gid gid{};
    std::uint16_t lid = 0;
    std::uint32_t qp_number = 0;

    bool operator==(const Sender&) const = default;
  };
  struct Port {
    Gid gid{};
    /// The lowest of the port's LIDs, of which it has two to the power of `lmc`.
    std::uint16_t lid = 0;
    std::uint8_t lmc = 0;

    [[nodiscard]] bool has(const Sender& sender) const {
      return sender.lid != 0 ? sender.lid >> lmc == lid >> lmc : sender.gid == gid;
    }
  };
  struct Rules {
    /// Take only this sender's datagrams.
    std::optional<Sender> only_sender;
    /// If set, take only the first sender's datagrams, and call this on the control thread.
    std::function<void(const FirstSender&)> on_first_sender;
    /// Where known, the port that the first sender must be on.
    std::optional<Port> expected_port;
    /// Shared by a flow's lanes, and set by the client's first datagram. What comes from the server
    /// before that is no reply to this client.
    std::shared_ptr<std::atomic<bool>> client_has_sent;
    /// The relay's own addresses, whose datagrams are never forwarded.
    std::optional<PerSide<Gid>> own_addresses;
    /// Immediate data that equals the sender's QP number is replaced with the relay's QP number.
    bool translate_immediate = false;
    /// Its `room` is null if the route has no capture.
    CaptureSink capture;
  };
  struct Destination {
    ibv_ah* address = nullptr;
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
    std::uint32_t mtu = 0;
  };

  DatagramLane(std::uint64_t connection, Cqs cqs, Side from, Leg ingress, Leg egress, Slots slots,
               Rules rules);

  /// The memory that a copy takes until it is written, including the messages that carry it.
  static std::int64_t capture_cost(const ibv_wc& completion) {
    return std::int64_t{completion.byte_len} + 512;
  }

  /// Starts forwarding, or goes on forwarding to another destination.
  void set_destination(Destination destination) { destination_ = destination; }
  void set_sender_lid(std::uint16_t lid) {
    if (rules_.expected_port) rules_.expected_port->lid = lid;
  }

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void flush() override;
  void on_step(Step /*step*/) override {}
  void set_attached(bool /*is_attached*/) override {}

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] const Drops& drops() const { return drops_; }

 private:
  struct Datagram {
    std::uint32_t length;
    std::uint32_t immediate;
    std::uint16_t slot;
    bool has_immediate;
  };

  void receive(const ibv_wc& completion);
  Counter* check_sender(const ibv_wc& completion, Grh grh);
  void capture(const ibv_wc& completion, const std::byte* bytes) const;
  void confirm(std::uint16_t sequence);
  void post_sends();

  Side from_;
  queues::Verbs::ReceiveQueue ingress_;
  queues::Verbs::SendQueue egress_;
  std::uint32_t egress_qp_number_;
  Slots slots_;
  Rules rules_;
  Destination destination_;
  std::optional<Sender> only_sender_;

  Ring<std::uint16_t> free_slots_;
  Ring<Datagram> waiting_;
  Ring<std::uint16_t> in_flight_;
  Traffic traffic_;
  Drops drops_;
};

}  // namespace ibrelay::worker
