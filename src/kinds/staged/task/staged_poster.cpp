#include <algorithm>

#include "kinds/staged/task/staged_connection.hpp"
#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

/// Turns a staged connection's send operations and free slots into work requests. It is compiled
/// for the data path of each leg.
template <typename ClientPath, typename ServerPath>
class StagedPoster final : public StagedConnection {
 public:
  StagedPoster(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
               const protocols::Shape& shape, protocols::Adapter& adapter)
      : StagedConnection(connection, cqs, wiring, shape, adapter),
        longest_chain_(std::clamp<std::uint32_t>(shape.max_requests / 2, 1, batch_size)),
        can_invalidate_(wiring.can_invalidate),
        from_client_(wiring.legs.client),
        to_client_(wiring.legs.client),
        from_server_(wiring.legs.server),
        to_server_(wiring.legs.server) {}

  void flush() override {
    resume_requests();
    // Receives go first, because a message must find one posted for whatever it provokes.
    repost(Side::client, from_client_);
    repost(Side::server, from_server_);
    if (!legs_.client.is_open) return;
    post_to_client();
    if (!legs_.server.is_open) return;
    if (!post_to_server()) [[unlikely]] {
      probe_client();
    }
    if (is_finishing_) [[unlikely]] {
      report_if_drained();
    }
  }

  void set_attached(bool is_attached) override {
    set_each_attached(is_attached, from_client_, to_client_, from_server_, to_server_);
  }

 private:
  /// Builds one leg's requests, and posts them a batch at a time.
  template <typename SendQueue>
  class Chain {
   public:
    Chain(StagedPoster& owner, Side side, SendQueue& sends)
        : owner_(owner),
          requests_(sends, owner.context().scratch),
          key_(sends.lkey()),
          side_(side) {}

    void begin_send_op(std::uint32_t position) {
      work_id_ =
          owner_.id().with(StagedLeg::send_kind(side_), static_cast<std::uint16_t>(position));
    }

    [[gnu::always_inline]] void send(const std::byte* bytes, std::uint32_t length) {
      make_room();
      requests_.send(work_id_, buffer_for(bytes, length), IBV_SEND_SOLICITED);
    }
    [[gnu::always_inline]] void add(const std::byte* bytes, std::uint32_t length,
                                    queues::SendRequest request) {
      add(bytes, length, key_, request);
    }
    [[gnu::always_inline]] void add(const std::byte* bytes, std::uint32_t length, std::uint32_t key,
                                    queues::SendRequest request) {
      make_room();
      request.id = work_id_;
      request.buffer = {reinterpret_cast<std::uintptr_t>(bytes), length, key};
      requests_.add(request);
    }

    /// Signals the last request, which must end a SendOp. Its completion covers all earlier ones.
    void signal() { requests_.signal_last(); }

    void abandon() { requests_.abandon(); }

    [[gnu::always_inline]] void post() {
      if (owner_.is_stopped()) return requests_.abandon();
      owner_.context().counters.send_posts.add(1);
      if (const queues::PostError post_error = requests_.post()) [[unlikely]] {
        owner_.stop_with({side_, Fault::Kind::post, post_error.code});
      }
    }

   private:
    [[nodiscard]] ibv_sge buffer_for(const std::byte* bytes, std::uint32_t length) const {
      return {reinterpret_cast<std::uintptr_t>(bytes), length, key_};
    }
    [[gnu::always_inline]] void make_room() {
      if (!requests_.has_room_for(1)) [[unlikely]] {
        post();
      }
    }

    StagedPoster& owner_;
    typename SendQueue::Chain requests_;
    std::uint32_t key_;
    Side side_;
    std::uint64_t work_id_ = 0;
  };

  /// Any completion on the client's leg brings another flush, and newer evidence that it is alive.
  [[gnu::cold, gnu::noinline]] void probe_client() {
    legs_.client.probe_if_idle();
    context().knows_time = false;
    post_to_client();
  }

  [[gnu::always_inline]] void post_to_client() {
    StagedLeg& leg = legs_.client;
    while (leg.posted != leg.send_ops.end_position() && !is_stopped()) {
      // The batch's time is read before any of its posts.
      if (!client_liveness_.is_timing()) {
        client_liveness_.start_timing(leg.posted + 1, context().batch_time());
      }
      Chain<typename ClientPath::SendQueue> chain(*this, Side::client, to_client_);
      add_send_ops(chain, Side::client);
      chain.post();
    }
  }

  /// Returns false if requests must wait until the client has shown that it is alive.
  [[gnu::always_inline]] bool post_to_server() {
    StagedLeg& leg = legs_.server;
    while (leg.posted != leg.send_ops.end_position() && !is_stopped()) {
      Chain<typename ServerPath::SendQueue> chain(*this, Side::server, to_server_);
      const std::uint32_t first = add_send_ops(chain, Side::server);
      // The clock is read last of all, since the relay can be frozen at any instruction.
      if (!client_liveness_.is_recent(os::in_microseconds(context().clock->now()))) [[unlikely]] {
        chain.abandon();
        take_back_server_ops(first);
        return false;
      }
      chain.post();
    }
    return true;
  }

  /// Adds the next send operations that one completion can stand for. Returns the first's position.
  [[gnu::always_inline]] std::uint32_t add_send_ops(auto& chain, Side side) {
    StagedLeg& leg = legs_[side];
    const std::uint32_t first = leg.posted;
    leg.posted += std::min(leg.send_ops.end_position() - first, longest_chain_);
    const Ring<SendOp>::View send_ops = leg.send_ops.view();
    for (std::uint32_t position = first, end = leg.posted; position != end; ++position) {
      chain.begin_send_op(position);
      add_send_op(chain, side, send_ops[position]);
    }
    chain.signal();
    return first;
  }

  [[gnu::cold, gnu::noinline]] void take_back_server_ops(std::uint32_t first) {
    StagedLeg& leg = legs_.server;
    while (leg.posted != first) {
      const SendOp::Kind kind = leg.send_ops.at(--leg.posted).kind;
      if (kind == SendOp::Kind::probe) continue;
      Counter& sent = legs_[kind == SendOp::Kind::send ? Side::client : Side::server].traffic.sent;
      sent.set(sent.get() - 1);
    }
  }

  [[gnu::always_inline]] void add_send_op(auto& chain, Side side, const SendOp& op) {
    if (op.kind == SendOp::Kind::send) {
      if (side == Side::client && op.transaction != nullptr) {
        add_reply(chain, op);
      } else {
        chain.send(legs_[opposite(side)].slots.at(op.slot), op.length);
      }
      legs_[opposite(side)].traffic.sent.add(1);
    } else if (side == Side::client && op.kind == SendOp::Kind::pull) {
      for (const Transaction* each = op.transaction; each != nullptr; each = each->partner) {
        add_transfers(chain, *each, true);
      }
      // The request must not wait for whatever is queued behind its data.
      chain.signal();
    } else [[unlikely]] {
      // A probe is a write of no bytes.
      const bool is_probe = op.kind != SendOp::Kind::local_reply;
      chain.add(legs_[side].slots.at(op.slot), op.length,
                {.opcode = is_probe ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
                 .flags = is_probe ? 0U : unsigned{IBV_SEND_SOLICITED}});
      legs_[side].traffic.sent.add(is_probe ? 0 : 1);
    }
  }

  /// A Linux NVMe host that must invalidate a key itself needs room on its send queue for that, and
  /// resets the controller if there is none.
  [[gnu::always_inline]] void add_reply(auto& chain, const SendOp& op) {
    const Transaction& transaction = *op.transaction;
    add_transfers(chain, transaction, false);
    const std::byte* const reply = legs_.server.slots.at(op.slot);
    if (can_invalidate_ && transaction.region_count != 0 && transaction.region_store->invalidate) {
      chain.add(reply, op.length,
                {.opcode = IBV_WR_SEND_WITH_INV,
                 .flags = IBV_SEND_SOLICITED,
                 .immediate = transaction.region_store->key});
    } else {
      chain.send(reply, op.length);
    }
  }

  [[gnu::always_inline]] void add_transfers(auto& chain, const Transaction& transaction,
                                            bool pull) {
    std::uint64_t offset = transaction.staging_offset;
    for (std::size_t index = 0; index < transaction.region_count; ++index) {
      const protocols::Region& region = transaction.region_store[index];
      const std::uint32_t length = pull ? region.length : transaction.push_lengths[index];
      if (region.pull == pull && length != 0) {
        IBRELAY_CHECK(length <= region.length &&
                      offset + length <= transaction.staging_offset + transaction.staging_length);
        const RegisteredMemory& memory = transaction.area->memory;
        chain.add(&memory.bytes[offset], length, memory.lkeys.client,
                  {.opcode = pull ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                   .remote_address = region.address,
                   .remote_key = region.key});
        (pull ? staging_.counters.pulled_bytes : staging_.counters.pushed_bytes).add(length);
      }
      offset += staged_length(region);
    }
  }

  [[gnu::always_inline]] void repost(Side side, auto& receives) {
    StagedLeg& leg = legs_[side];
    const std::uint32_t count = leg.free_slots.size();
    if (count == 0 || is_stopped()) return;
    leg.traffic.granted.add(count);
    IBRELAY_CHECK(leg.traffic.credits() <= leg.slots.count);
    const auto next_slot = [slots = leg.free_slots.view(),
                            position = leg.free_slots.begin_position()]() mutable {
      return slots[position++];
    };
    leg.free_slots.drop(count);
    if (!post_receives(side, receives, leg.slots, StagedLeg::receive_kind(side), count, next_slot))
      stop_posting();
  }

  /// The most send operations that one completion may stand for: half of what a client may have
  /// outstanding, so that it need not wait for all of it at once, and no more than one doorbell's.
  std::uint32_t longest_chain_;
  bool can_invalidate_;
  typename ClientPath::ReceiveQueue from_client_;
  typename ClientPath::SendQueue to_client_;
  typename ServerPath::ReceiveQueue from_server_;
  typename ServerPath::SendQueue to_server_;
};

}  // namespace

std::unique_ptr<StagedConnection> StagedConnection::make(std::uint64_t connection, Cqs cqs,
                                                         const Wiring& wiring,
                                                         const protocols::Shape& shape,
                                                         protocols::Adapter& adapter) {
  return make_for_paths<StagedConnection, StagedPoster>(wiring.legs.client, wiring.legs.server,
                                                        connection, cqs, wiring, shape, adapter);
}

}  // namespace ibrelay::worker
