#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include <mutex>
#include "rdma/grh.hpp"
#include "rdma/queues/verbs.hpp"
#include "worker/common/drops.hpp"
#include "worker/common/ring.hpp"
#include "worker/task.hpp"

namespace ibrelay::worker {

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
    /// Take only the first sender's datagrams, and report who that is.
    bool first_sender_only = false;
    /// Where known, the port that the first sender must be on.
    std::optional<Port> expected_port;
    /// Shared by a flow's lanes, and set by the client's first datagram. What comes from the server
    /// before that is no reply to this client.
    std::shared_ptr<std::atomic<bool>> client_has_sent;
    /// The relay's own addresses, whose datagrams are never forwarded.
    std::optional<PerSide<Gid>> own_addresses;
    /// Immediate data that is the sender's QP number becomes ours.
    bool translate_immediate = false;
    /// The bytes that may still be copied for a capture, as capture_cost() counts them. Null for no
    /// capture.
    std::shared_ptr<std::atomic<std::int64_t>> capture_room;
  };
  struct Destination {
    ibv_ah* address = nullptr;
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
    std::uint32_t mtu = 0;
  };

  DatagramLane(std::uint64_t connection, Cqs cqs, Side from, Leg ingress, Leg egress, Slots slots,
               Rules rules);

  /// The memory that a copy takes until it is written, with what carries it there.
  static std::int64_t capture_cost(const ibv_wc& completion) {
    return std::int64_t{completion.byte_len} + 512;
  }

  // The control thread calls these, and they take effect at the next Step::open.
  void aim(Destination destination);
  void move_sender(std::uint16_t lid);

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void flush() override;
  void take(Step step, Side side) override;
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

  void open();
  void receive(const ibv_wc& completion);
  Counter* objection_to(const ibv_wc& completion, Grh grh);
  void capture(const ibv_wc& completion, const std::byte* bytes) const;
  void confirm(std::uint16_t sequence);
  void post_sends();

  Side from_;
  bool open_ = false;
  bool halted_ = false;
  queues::Verbs::ReceiveQueue ingress_;
  queues::Verbs::SendQueue egress_;
  std::uint32_t egress_qp_number_;
  Slots slots_;
  Rules rules_;
  Destination destination_;
  std::optional<Sender> only_sender_;

  std::mutex changes_mutex_;
  std::optional<Destination> next_destination_;
  std::optional<std::uint16_t> next_sender_lid_;

  Ring<std::uint16_t> free_slots_;
  Ring<Datagram> waiting_;
  Ring<std::uint16_t> in_flight_;
  Traffic traffic_;
  Drops drops_;
};

}  // namespace ibrelay::worker
