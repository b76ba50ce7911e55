#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kinds/staged/task/arena.hpp"
#include "kinds/staged/task/liveness.hpp"
#include "kinds/staged/task/reorder_window.hpp"
#include "kinds/staged/task/transactions.hpp"
#include "protocols/protocol.hpp"
#include "worker/common/ring.hpp"
#include "worker/task.hpp"

namespace ibrelay::worker {

/// Carries a protocol whose messages name client memory. It pulls what the server will read into
/// staging before forwarding a request, and pushes what the server wrote before forwarding the
/// reply. Both devices know the staging memory, so the CPU copies nothing.
class StagedConnection : public Task, private protocols::Notices {
 public:
  struct Wiring {
    PerSide<Leg> legs;
    PerSide<Slots> slots;
    std::span<std::byte> staging;
    /// The server's key to the staging memory, and to nothing else.
    std::uint32_t staging_rkey;
    /// Whether the client's leg can send with invalidate.
    bool can_invalidate = false;
    /// It is needed if `staging` is less than the shape's staging_size.
    const RegisteredMemory* borrowed = nullptr;
  };

  static std::unique_ptr<StagedConnection> make(std::uint64_t connection, Cqs cqs,
                                                const Wiring& wiring, const protocols::Shape& shape,
                                                protocols::Adapter& adapter);

  /// The size of a leg's send queue. It holds all that can be in flight, so no reply ever waits.
  static std::uint32_t send_depth(const protocols::Shape& shape, Side side);

  std::size_t complete(std::span<const ibv_wc> completions) override;
  void take(Step step, Side side) override;
  void cut() noexcept override { halted_.store(true, std::memory_order_relaxed); }

  [[nodiscard]] const Traffic& traffic(Side from) const { return sides_[from].traffic; }
  [[nodiscard]] const StagingCounters& staging() const { return counters_; }
  [[nodiscard]] const CommandCounters& commands() const { return commands_; }
  [[nodiscard]] Backlog backlog(os::TimePoint now) const;

 private:
  /// One piece of work for a send queue, of one request or several.
  struct SendOp {
    enum class Kind : std::uint8_t { send, pull, probe, turn_back };
    Kind kind;
    /// The slot that holds the message: the other leg's for a send, and this leg's to turn back.
    std::uint16_t slot;
    std::uint32_t length;
    /// What to pull, or what to push before the send and retire after it.
    Transaction* transaction;
  };

  struct LegState {
    Slots slots;
    Ring<std::uint16_t> free_slots;
    /// Those before position `posted` are on the send queue, and stay here until they complete.
    Ring<SendOp> send_ops;
    std::uint32_t posted = 0;
    Traffic traffic;
  };

  struct Received {
    std::uint16_t slot;
    std::uint32_t length;
    std::uint64_t time;
  };

  /// Adds the work queues, and passes them to the members below that post.
  template <typename ClientPath, typename ServerPath>
  class On;
  template <typename SendQueue>
  class Chain;

  StagedConnection(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
                   const protocols::Shape& shape, protocols::Adapter& adapter);

  static constexpr WorkKind receive_kind(Side side) {
    return side == Side::client ? WorkKind::receive : WorkKind::server_receive;
  }
  static constexpr WorkKind send_kind(Side side) {
    return side == Side::client ? WorkKind::send : WorkKind::server_send;
  }
  static LegState make_leg(const Wiring& wiring, Side side);
  static std::uint32_t region_budget(const protocols::Shape& shape);

  void receive(Side side, const ibv_wc& completion);
  void take_excess();
  void on_request(Received message);
  void track(const protocols::Request& request, Received message);
  void admit_or_defer(Transaction& first);
  void admit_deferred();
  void admit_in_its_turn(Transaction& first);
  void admit(Transaction& first);
  bool try_stage(Transaction& first);
  bool stage(Transaction& transaction);
  void stage_waiting();
  void ask_for_staging(std::uint64_t length);
  void take_loan_step(Step step);
  void return_loan_if_unused();
  void end_wait(Transaction& first);
  void forward(Transaction& first);
  void forward_in_order(Transaction& ready);
  void hand_to_server(Transaction& first);
  bool replace(Side from, std::uint16_t slot, std::uint32_t& length,
               std::span<const std::byte> replacement);
  bool is_answered_on_inspection(Transaction& transaction);
  void answer(Transaction& transaction, std::uint32_t length);
  bool follows_up(std::uint32_t id, std::uint16_t slot);
  void turn_back(Side side, std::uint32_t slot, std::uint32_t length, Transaction* transaction);
  /// Sets its push lengths to zero, and returns its staged copies.
  std::span<const protocols::Bytes> prepare_to_finish(const Transaction& transaction) {
    std::uint64_t offset = transaction.staging_offset;
    for (std::size_t index = 0; index < transaction.region_count; ++index) {
      const protocols::Region& region = transaction.region_store[index];
      staged_bytes_[index] = transaction.area->memory.bytes.subspan(offset, region.length);
      transaction.push_lengths[index] = 0;
      offset += staged_length(region);
    }
    return {staged_bytes_.data(), transaction.region_count};
  }
  [[nodiscard]] protocols::Bytes message_of(const Transaction& transaction) const {
    return {sides_.client.slots.at(transaction.slot), transaction.length};
  }
  void on_reply(std::uint16_t slot, std::uint32_t length);
  const char* finish(Transaction& transaction, protocols::Bytes reply);
  void confirm_sends(Side side, std::uint16_t sequence);
  void confirm_turned_back(Side side, SendOp op);
  void count(const Transaction& transaction);
  void retire(Transaction& transaction);
  void fail(const ibv_wc& completion);
  void halt(Fault fault);
  void report_if_finished();

  void post_to_client(auto& sends);
  bool post_to_server(auto& sends);
  std::uint32_t add_send_ops(auto& chain, Side side);
  void take_back_server_ops(std::uint32_t first);
  void add_send_op(auto& chain, Side side, const SendOp& op);
  void add_reply(auto& chain, const SendOp& op);
  void add_transfers(auto& chain, const Transaction& transaction, bool pull);
  void repost(Side side, auto& receives);

  [[nodiscard]] bool halted() const { return halted_.load(std::memory_order_relaxed); }
  void send_on(Side to, std::uint32_t slot, std::uint32_t length,
               Transaction* transaction = nullptr);

  void name_group(std::uint32_t group) override { report(GroupNamed{group}); }
  void disband_group() override { report(GroupDisbanded{}); }
  void keep_spare_followers(std::uint32_t count) override { report(SpareFollowersKept{count}); }
  void identify(protocols::Identity identity, const char* denial) override {
    report(Identified{std::move(identity), denial});
  }
  void abandon(std::uint32_t id) override;
  void warn(std::string text) override { report(Warning{std::move(text)}); }
  void warn_once(std::string text) override { report(Warning{std::move(text), /*once=*/true}); }

  protocols::Adapter& adapter_;
  protocols::Shape shape_;
  std::atomic<bool> halted_ = false;
  /// The most send operations that one completion may stand for: half of what a client may have
  /// outstanding, so that it need not wait for all of it at once, and no more than one doorbell's.
  std::uint32_t longest_chain_;
  bool can_invalidate_;
  /// Which legs are up, and may be sent to.
  PerSide<bool> open_{};
  /// Since Step::wind_down, new requests are dropped unless they are background ones.
  bool declining_ = false;
  /// RequestsFinished has yet to be reported.
  bool finishing_ = false;
  /// The adapter has answered the client itself, which it may do once.
  bool has_answered_ = false;
  /// The time of the completions in hand, in microseconds.
  std::uint64_t now_ = 0;
  PerSide<LegState> sides_;
  Liveness client_liveness_;

  enum class Loan : std::uint8_t { none, asked, held, recalled };
  Loan loan_ = Loan::none;
  StagingSpace own_area_;
  StagingSpace borrowed_area_;
  /// Where new requests are staged: in the loan while it is held.
  StagingSpace* area_ = &own_area_;
  const RegisteredMemory* borrowed_;
  /// Entries of the client's send queue that are free for pulls and pushes.
  std::uint32_t free_regions_;

  Transactions transactions_;
  /// Requests that wait for staging.
  Ring<Transaction*> waiting_;
  /// Only with Shape::max_overtakes.
  std::optional<ReorderWindow> reorder_window_;
  /// Unread messages that wait until fewer than max_requests are outstanding.
  Ring<Received> excess_;
  /// Requests that wait for their client's share.
  Ring<Transaction*> deferred_;
  Transaction* awaiting_partner_ = nullptr;
  /// The inspected request that waits for the server's leg to open.
  Transaction* awaiting_server_ = nullptr;
  std::vector<protocols::Region> staged_regions_;
  std::vector<protocols::Bytes> staged_bytes_;
  StagingCounters counters_;
  /// It spares status a look at every transaction of an idle connection.
  Counter commands_begun_;
  CommandCounters commands_;
};

}  // namespace ibrelay::worker
