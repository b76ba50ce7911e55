// The part of StagedConnection that turns its send operations and free slots into work requests.

#include "kinds/staged/task/staged_connection.hpp"
#include "worker/data_paths.hpp"

namespace ibrelay::worker {

template <typename ClientPath, typename ServerPath>
class StagedConnection::On final : public StagedConnection {
 public:
  On(std::uint64_t connection, Cqs cqs, const Wiring& wiring, const protocols::Shape& shape,
     protocols::Adapter& adapter)
      : StagedConnection(connection, cqs, wiring, shape, adapter),
        from_client_(wiring.legs.client),
        to_client_(wiring.legs.client),
        from_server_(wiring.legs.server),
        to_server_(wiring.legs.server) {}

  void flush() override {
    if (loan_ == Loan::recalled) [[unlikely]] {
      return_loan_if_unused();
    }
    if (!deferred_.empty()) [[unlikely]] {
      admit_deferred();
    }
    // Receives first: a message must find one posted for whatever it provokes.
    repost(Side::client, from_client_);
    repost(Side::server, from_server_);
    if (!open_.client) return;
    post_to_client(to_client_);
    if (!open_.server) return;
    if (!post_to_server(to_server_)) [[unlikely]] {
      probe_client();
    }
    if (finishing_) [[unlikely]] {
      report_if_finished();
    }
  }

  void set_attached(bool is_attached) override {
    set_each_attached(is_attached, from_client_, to_client_, from_server_, to_server_);
  }

 private:
  /// Any completion on the client's leg brings another flush, and with it newer evidence.
  [[gnu::cold, gnu::noinline]] void probe_client() {
    Ring<SendOp>& send_ops = sides_.client.send_ops;
    if (!send_ops.empty()) return;
    send_ops.push({.kind = SendOp::Kind::probe});
    context().knows_time = false;
    post_to_client(to_client_);
  }

  typename ClientPath::ReceiveQueue from_client_;
  typename ClientPath::SendQueue to_client_;
  typename ServerPath::ReceiveQueue from_server_;
  typename ServerPath::SendQueue to_server_;
};

/// Builds one leg's requests, and posts them a batch at a time.
template <typename SendQueue>
class StagedConnection::Chain {
 public:
  Chain(StagedConnection& owner, Side side, SendQueue& sends)
      : owner_(owner), requests_(sends, owner.context().scratch), key_(sends.lkey()), side_(side) {}

  void begin_send_op(std::uint32_t position) {
    work_id_ = owner_.id().with(send_kind(side_), static_cast<std::uint16_t>(position));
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
    if (owner_.halted()) return requests_.abandon();
    owner_.context().counters.send_posts.add(1);
    if (const queues::Refusal refusal = requests_.post()) [[unlikely]] {
      owner_.halt({side_, Fault::Kind::post, refusal.code});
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

  StagedConnection& owner_;
  typename SendQueue::Chain requests_;
  std::uint32_t key_;
  Side side_;
  std::uint64_t work_id_ = 0;
};

[[gnu::always_inline]] inline void StagedConnection::post_to_client(auto& sends) {
  LegState& state = sides_.client;
  while (state.posted != state.send_ops.end_position() && !halted()) {
    // The batch's time is read before any of its posts.
    if (!client_liveness_.is_timing()) {
      client_liveness_.start_timing(state.posted + 1, context().batch_time());
    }
    Chain chain(*this, Side::client, sends);
    add_send_ops(chain, Side::client);
    chain.post();
  }
}

/// Returns false if requests must wait until the client has shown that it is alive.
[[gnu::always_inline]] inline bool StagedConnection::post_to_server(auto& sends) {
  LegState& state = sides_.server;
  while (state.posted != state.send_ops.end_position() && !halted()) {
    Chain chain(*this, Side::server, sends);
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
[[gnu::always_inline]] inline std::uint32_t StagedConnection::add_send_ops(auto& chain, Side side) {
  LegState& state = sides_[side];
  const std::uint32_t first = state.posted;
  state.posted += std::min(state.send_ops.end_position() - first, longest_chain_);
  const Ring<SendOp>::View send_ops = state.send_ops.view();
  for (std::uint32_t position = first, end = state.posted; position != end; ++position) {
    chain.begin_send_op(position);
    add_send_op(chain, side, send_ops[position]);
  }
  chain.signal();
  return first;
}

[[gnu::cold, gnu::noinline]] void StagedConnection::take_back_server_ops(std::uint32_t first) {
  LegState& state = sides_.server;
  while (state.posted != first) {
    const SendOp::Kind kind = state.send_ops.at(--state.posted).kind;
    if (kind == SendOp::Kind::probe) continue;
    Counter& sent = sides_[kind == SendOp::Kind::send ? Side::client : Side::server].traffic.sent;
    sent.set(sent.get() - 1);
  }
}

[[gnu::always_inline]] inline void StagedConnection::add_send_op(auto& chain, Side side,
                                                                 const SendOp& op) {
  if (op.kind == SendOp::Kind::send) {
    if (side == Side::client && op.transaction != nullptr) {
      add_reply(chain, op);
    } else {
      chain.send(sides_[opposite(side)].slots.at(op.slot), op.length);
    }
    sides_[opposite(side)].traffic.sent.add(1);
  } else if (side == Side::client && op.kind == SendOp::Kind::pull) {
    for (const Transaction* each = op.transaction; each != nullptr; each = each->partner) {
      add_transfers(chain, *each, true);
    }
    // The request must not wait for whatever is queued behind its data.
    chain.signal();
  } else [[unlikely]] {
    // A probe is a write of no bytes.
    const bool is_probe = op.kind != SendOp::Kind::turn_back;
    chain.add(sides_[side].slots.at(op.slot), op.length,
              {.opcode = is_probe ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
               .flags = is_probe ? 0U : unsigned{IBV_SEND_SOLICITED}});
    sides_[side].traffic.sent.add(is_probe ? 0 : 1);
  }
}

/// A Linux NVMe host that must invalidate a key itself needs room on its send queue for that, and
/// resets the controller if there is none.
[[gnu::always_inline]] inline void StagedConnection::add_reply(auto& chain, const SendOp& op) {
  const Transaction& transaction = *op.transaction;
  add_transfers(chain, transaction, false);
  const std::byte* const reply = sides_.server.slots.at(op.slot);
  if (can_invalidate_ && transaction.region_count != 0 && transaction.region_store->invalidate) {
    chain.add(reply, op.length,
              {.opcode = IBV_WR_SEND_WITH_INV,
               .flags = IBV_SEND_SOLICITED,
               .immediate = transaction.region_store->key});
  } else {
    chain.send(reply, op.length);
  }
}

[[gnu::always_inline]] inline void StagedConnection::add_transfers(auto& chain,
                                                                   const Transaction& transaction,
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
      (pull ? counters_.pulled_bytes : counters_.pushed_bytes).add(length);
    }
    offset += staged_length(region);
  }
}

[[gnu::always_inline]] inline void StagedConnection::repost(Side side, auto& receives) {
  LegState& state = sides_[side];
  const std::uint32_t count = state.free_slots.size();
  if (count == 0 || halted()) return;
  state.traffic.granted.add(count);
  IBRELAY_CHECK(state.traffic.credits() <= state.slots.count);
  const auto next_slot = [slots = state.free_slots.view(),
                          position = state.free_slots.begin_position()]() mutable {
    return slots[position++];
  };
  state.free_slots.drop(count);
  if (!post_receives(side, receives, state.slots, receive_kind(side), count, next_slot)) cut();
}

std::unique_ptr<StagedConnection> StagedConnection::make(std::uint64_t connection, Cqs cqs,
                                                         const Wiring& wiring,
                                                         const protocols::Shape& shape,
                                                         protocols::Adapter& adapter) {
  return make_for_paths<StagedConnection, On>(wiring.legs.client, wiring.legs.server, connection,
                                              cqs, wiring, shape, adapter);
}

}  // namespace ibrelay::worker
