#include <algorithm>

#include "kinds/staged/task/staged_connection.hpp"
#include "worker/data_paths.hpp"

namespace ibrelay::worker {
namespace {

/// The Consumer of the CQEs of one leg of `Poster`, which derives from it.
template <typename Poster, Side side>
class alignas(side == Side::client ? os::cache_line : alignof(mlx5::Consumer)) LegConsumer
    : public mlx5::Consumer {
  void on_message(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) final {
    poster().template on_next_message<side>(be32toh(entry.length));
  }
  [[gnu::flatten]] void on_sent(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) final {
    poster().template on_sent_to<side>(be16toh(entry.position));
  }
  void on_other(const mlx5::Completion& entry, mlx5::Batch& /*batch*/) final {
    const WorkKind kind =
        entry.is_of_send_queue() ? StagedLeg::send_kind(side) : StagedLeg::receive_kind(side);
    ibv_wc completion{.wr_id = WorkId().with(kind, be16toh(entry.position))};
    mlx5::decode(entry, completion);
    if (completion.status == IBV_WC_SUCCESS && (completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
      return poster().template on_next_message<side>(completion.byte_len);
    }
    poster().complete({&completion, 1});
  }

  Poster& poster() { return static_cast<Poster&>(*this); }
};

/// Reads a staged connection's completions, and turns its send operations and free slots into work
/// requests. It is compiled for the data path of each leg.
template <typename ClientPath, typename ServerPath>
class StagedPoster final : public StagedConnection,
                           public LegConsumer<StagedPoster<ClientPath, ServerPath>, Side::client>,
                           public LegConsumer<StagedPoster<ClientPath, ServerPath>, Side::server> {
 public:
  StagedPoster(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
               const protocols::Shape& shape, protocols::Adapter& adapter)
      : StagedConnection(connection, cqs, wiring, shape, adapter),
        longest_chain_(std::clamp<std::uint32_t>(shape.max_requests / 2, 1, batch_size)),
        can_invalidate_(wiring.can_invalidate),
        from_client_(wiring.legs.client),
        to_client_(wiring.legs.client),
        from_server_(wiring.legs.server),
        to_server_(wiring.legs.server),
        qps_{wiring.legs.client.qp, wiring.legs.server.qp} {}

  [[gnu::flatten]] std::size_t complete(std::span<const ibv_wc> completions) override {
    const ibv_wc* completion = completions.data();
    const WorkId run(completion->wr_id);
    const Side side = StagedLeg::side_of(run.kind());
    if (run.kind() == StagedLeg::send_kind(side)) {
      if (completion->status != IBV_WC_SUCCESS) [[unlikely]] {
        fail(*completion);
      } else {
        side == Side::client ? on_sent_to<Side::client>(run.sequence())
                             : on_sent_to<Side::server>(run.sequence());
      }
      return 1;
    }
    const ibv_wc* const end = completion + completions.size();
    do {
      if (completion->status != IBV_WC_SUCCESS || (completion->wc_flags & IBV_WC_WITH_IMM) != 0)
          [[unlikely]] {
        fail(*completion);
      } else {
        on_message_from(side, legs_[side].slots.at(WorkId(completion->wr_id).sequence()),
                        completion->byte_len);
      }
    } while (++completion != end && run.same_task_and_kind(WorkId(completion->wr_id)));
    return static_cast<std::size_t>(completion - completions.data());
  }

  /// A receive queue completes in order, so the count of messages is the index of this one's WQE.
  template <Side side>
  void on_next_message(std::uint32_t length) {
    if constexpr (is_ring<decltype(receives<side>())>) {
      const auto index = static_cast<std::uint32_t>(legs_[side].traffic.received.get());
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a WQE carries its address as an integer
      on_message_from(side, reinterpret_cast<std::byte*>(receives<side>().address_at(index)),
                      length);
    }
  }

  /// Confirms the operations up to the one with this sequence, and reposts the slots of their
  /// messages at once. Verbs is given them as one chain.
  template <Side side>
  [[gnu::always_inline]] void on_sent_to(std::uint16_t sequence) {
    constexpr Side from = opposite(side);
    StagedLeg& leg = legs_[side];
    std::array<std::byte*, batch_size> slots;
    std::size_t count = 0;
    for (;;) {
      IBRELAY_CHECK(leg.send_ops.begin_position() != leg.posted && count < slots.size());
      const SendOp& op = leg.send_ops.front();
      const bool is_last = op.sequence == sequence;
      if (confirm(side, op)) {
        if constexpr (is_ring<decltype(receives<from>())>) {
          repost<from>(1, [&op] { return op.slot; });
        } else {
          slots[count++] = op.slot;
        }
      }
      leg.send_ops.drop(1);
      if (is_last) [[likely]]
        break;
    }
    if (count != 0) repost<from>(count, [next = slots.data()]() mutable { return *next++; });
    if (side == Side::client) on_client_acknowledged();
  }

  void flush() override {
    const std::uint32_t for_client = legs_.client.ops_to_post();
    // A function without a loop has far fewer registers to save, so one operation has its own.
    if (is_settled_ && for_client + legs_.server.ops_to_post() == 1 && !is_stopped()) {
      return for_client != 0 ? post_to_client<true>() : void(post_to_server<true>());
    }
    flush_all();
  }

  void set_attached(bool is_attached) override {
    LegConsumer<StagedPoster, Side::client>& client = *this;
    LegConsumer<StagedPoster, Side::server>& server = *this;
    set_queue_attached(is_attached, from_client_, qps_.client, client);
    set_queue_attached(is_attached, to_client_, qps_.client, client);
    set_queue_attached(is_attached, from_server_, qps_.server, server);
    set_queue_attached(is_attached, to_server_, qps_.server, server);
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

    /// The sequence that the completion of the last request will give.
    [[nodiscard]] std::uint16_t last_sequence() const {
      if constexpr (is_ring<SendQueue>) {
        return static_cast<std::uint16_t>(requests_.position() - 1);
      } else {
        return WorkId(work_id_).sequence();
      }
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
      if (!is_ring<SendQueue> && !requests_.has_room_for(1)) [[unlikely]] {
        post();
      }
    }

    StagedPoster& owner_;
    typename SendQueue::Chain requests_;
    std::uint32_t key_;
    Side side_;
    std::uint64_t work_id_ = 0;
  };

  template <Side side>
  auto& receives() {
    if constexpr (side == Side::client) {
      return from_client_;
    } else {
      return from_server_;
    }
  }

  void on_message_from(Side side, std::byte* slot, std::uint32_t length) {
    side == Side::client ? on_client_message(slot, length) : on_server_message(slot, length);
  }

  [[gnu::noinline]] void flush_all() {
    resume_requests();
    // Receives go first, because a message must find one posted for whatever it provokes.
    post_free_slots<Side::client>();
    post_free_slots<Side::server>();
    while (is_open_.client && may_post(Side::client)) post_to_client();
    while (is_open_.server && may_post(Side::server) && post_to_server()) continue;
    settle();
  }

  /// Any completion on the client's leg brings another flush, and newer evidence that it is alive.
  [[gnu::cold, gnu::noinline]] void probe_client() {
    legs_.client.probe_if_idle();
    context().knows_time = false;
    while (may_post(Side::client)) post_to_client();
  }

  [[nodiscard]] bool may_post(Side side) const {
    return legs_[side].ops_to_post() != 0 && !is_stopped();
  }

  // Each of these two posts one chain, and must have an operation for it.

  template <bool is_single = false>
  [[gnu::noinline, gnu::flatten]] void post_to_client() {
    if (is_single && !legs_.client.send_ops.at(legs_.client.posted).is_reply_of_one_region()) {
      return post_to_client();
    }
    // The batch's time is read before any of its posts.
    client_liveness_.on_post(legs_.client.posted + 1, is_single ? now() : context().batch_time());
    Chain<typename ClientPath::SendQueue> chain(*this, Side::client, to_client_);
    add_send_ops<is_single>(chain, Side::client);
    chain.post();
  }

  /// Returns false if the requests must wait, since the client has not lately shown that it is
  /// alive.
  template <bool is_single = false>
  [[gnu::noinline, gnu::flatten]] bool post_to_server() {
    Chain<typename ServerPath::SendQueue> chain(*this, Side::server, to_server_);
    const std::uint32_t first = add_send_ops<is_single>(chain, Side::server);
    // The clock is read last of all, since the relay can be frozen at any instruction.
    if (!client_liveness_.is_recent(context().clock->now())) [[unlikely]] {
      chain.abandon();
      take_back_server_ops(first);
      probe_client();
      return false;
    }
    chain.post();
    return true;
  }

  /// Adds the next send operations that one completion can stand for. Returns the first's position.
  template <bool is_single>
  [[gnu::always_inline]] std::uint32_t add_send_ops(auto& chain, Side side) {
    StagedLeg& leg = legs_[side];
    const std::uint32_t first = leg.posted;
    const std::uint32_t end = first + (is_single ? 1 : std::min(leg.ops_to_post(), longest_chain_));
    leg.posted = end;
    std::uint32_t position = first;
    do {
      SendOp& op = leg.send_ops.at(position);
      chain.begin_send_op(position);
      add_send_op(chain, side, op);
      op.sequence = chain.last_sequence();
    } while (++position != end);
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
        chain.send(op.slot, op.length);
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
      chain.add(op.slot, op.length,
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
    const std::byte* const reply = op.slot;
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
    transaction.for_each_region(
        [&](std::size_t index, const protocols::Region& region, std::uint64_t offset) {
          const std::uint32_t length = pull ? region.length : transaction.push_lengths[index];
          // finish() has refused any push of a region that was pulled.
          if (pull ? !region.pull : length == 0) return;
          IBRELAY_CHECK(region.pull == pull && length <= region.length);
          chain.add(transaction.staged_at(offset), length, transaction.area->memory.lkeys.client,
                    {.opcode = pull ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                     .remote_address = region.address,
                     .remote_key = region.key});
          (pull ? staging_counters().pulled_bytes : staging_counters().pushed_bytes).add(length);
        });
  }

  template <Side side>
  void post_free_slots() {
    Ring<std::byte*>& slots = free_slots_[side];
    while (!slots.empty() && !is_stopped()) {
      repost<side>(std::min<std::size_t>(slots.size(), batch_size),
                   [&slots] { return slots.pop(); });
    }
  }

  /// Posts one chain of receives, for the slots that `next_slot` yields.
  template <Side side>
  [[gnu::always_inline]] void repost(std::size_t count, auto next_slot) {
    if (is_stopped()) [[unlikely]]
      return;
    StagedLeg& leg = legs_[side];
    leg.traffic.granted.add(count);
    IBRELAY_CHECK(leg.traffic.credits() <= leg.slots.count);
    context().counters.receive_posts.add(1);
    const int code = receives<side>().post(context().scratch, count, leg.slots.size, [&] {
      const std::byte* const slot = next_slot();
      const auto index = static_cast<std::uint32_t>(slot - leg.slots.base) / leg.slots.stride;
      return queues::ReceiveRequest{
          id().with(StagedLeg::receive_kind(side), static_cast<std::uint16_t>(index)),
          reinterpret_cast<std::uintptr_t>(slot)};
    });
    if (code != 0) [[unlikely]]
      stop_with({side, Fault::Kind::post, code});
  }

  /// The most send operations that one completion may stand for: half of what a client may have
  /// outstanding, so that it need not wait for all of it at once, and no more than one doorbell's.
  std::uint32_t longest_chain_;
  bool can_invalidate_;
  typename ClientPath::ReceiveQueue from_client_;
  typename ClientPath::SendQueue to_client_;
  typename ServerPath::ReceiveQueue from_server_;
  typename ServerPath::SendQueue to_server_;
  PerSide<const ibv_qp*> qps_;
};

}  // namespace

std::unique_ptr<StagedConnection> StagedConnection::make(std::uint64_t connection, Cqs cqs,
                                                         const Wiring& wiring,
                                                         const protocols::Shape& shape,
                                                         protocols::Adapter& adapter) {
  return make_for_paths<StagedConnection, StagedPoster, mlx5::Rings>(
      wiring.legs.client, wiring.legs.server, connection, cqs, wiring, shape, adapter);
}

}  // namespace ibrelay::worker
