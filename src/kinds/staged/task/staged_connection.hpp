#pragma once

#include <memory>
#include <string>

#include "kinds/staged/task/liveness.hpp"
#include "kinds/staged/task/reorder_window.hpp"
#include "kinds/staged/task/staged_leg.hpp"
#include "kinds/staged/task/staging.hpp"
#include "kinds/staged/task/throttle_queue.hpp"

namespace ibrelay::worker {

/// Carries a protocol whose messages name client memory. It pulls what the server will read into
/// staging before forwarding a request, and pushes what the server wrote before forwarding the
/// reply. Both devices know the staging memory, so the CPU copies nothing.
///
/// A request passes the ThrottleQueue, Staging and the ReorderWindow, each of which may hold it.
/// This class acts on completions and queues send operations. StagedPoster has the work queues: it
/// reads the completions, and posts the operations.
class StagedConnection : public Task, private protocols::AdapterEvents {
 public:
  /// Its functions are called on the control thread. Most pass on those of
  /// protocols::AdapterEvents.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_group_id(std::uint32_t /*id*/) {}
    virtual void on_followers_released() {}
    virtual void on_spare_followers_limited(std::uint32_t /*count*/) {}
    virtual void on_identified(const protocols::Identity& /*identity*/, const char* /*denial*/) {}
    virtual void on_warning(const std::string& /*text*/, bool /*once*/) {}
    /// After Step::drain, the client has acknowledged the reply to every request that was taken.
    virtual void on_drained() {}
  };

  struct Wiring {
    PerSide<Leg> legs;
    PerSide<Slots> slots;
    /// If this is less than the shape's staging_size, the connection leases the rest.
    std::span<std::byte> staging;
    /// The server's key to the staging memory, and to nothing else.
    std::uint32_t staging_rkey;
    /// Whether the client's leg can send with invalidate.
    bool can_invalidate = false;
    Observer* observer = nullptr;
  };

  static std::unique_ptr<StagedConnection> make(std::uint64_t connection, Cqs cqs,
                                                const Wiring& wiring, const protocols::Shape& shape,
                                                protocols::Adapter& adapter);
  /// The size of a leg's send queue. It holds all that can be in flight, so no reply ever waits.
  static std::uint32_t send_depth(const protocols::Shape& shape, Side side);

  void on_step(Step step) override;
  void on_lease(const LeaseCommand& command) override;
  /// Only the client's leg is up: take its requests, and hold them until Step::open.
  void open_client() { is_open_.client = true; }
  /// After open_client(), no server will come: answer the request that is held with an error.
  void refuse_client();

  [[nodiscard]] const Traffic& traffic(Side from) const { return legs_[from].traffic; }
  [[nodiscard]] const StagingCounters& staging() const { return staging_.counters; }
  [[nodiscard]] const CommandCounters& commands() const { return commands_; }
  [[nodiscard]] Backlog backlog(os::TimePoint now) const;

 protected:
  StagedConnection(std::uint64_t connection, Cqs cqs, const Wiring& wiring,
                   const protocols::Shape& shape, protocols::Adapter& adapter);

  // What completions say.
  void on_client_message(std::byte* slot, std::uint32_t length);
  void on_server_message(std::byte* slot, std::uint32_t length);
  /// One operation has been acknowledged. Returns whether its slot is to be reposted on the other
  /// leg.
  bool confirm(Side side, const SendOp& op);
  /// Follows the confirm() calls for one completion on the client's leg.
  void on_client_acknowledged();
  /// A work request has failed, or a message has immediate data. Its wr_id gives kind and sequence.
  void fail(const ibv_wc& completion);

  /// Advances the requests that wait for a rate limit or for a lease to be returned, since no
  /// completion does.
  void resume_requests();
  /// Reports the end of a drain, and works out `is_settled_` again. It follows a flush's posts.
  void settle();
  /// The time of the last batch that brought a message.
  [[nodiscard]] std::uint64_t now() const { return now_; }
  StagingCounters& staging_counters() { return staging_.counters; }

  // The members that every request touches come first, so that they share cache lines.
  PerSide<StagedLeg> legs_;
  Liveness client_liveness_;
  /// Both legs are open, nothing waits, and nothing is being returned or closed. While this holds,
  /// a request need not look at any of those things.
  bool is_settled_ = false;
  /// The peer is connected, and may be sent to.
  PerSide<bool> is_open_{};

 private:
  struct Received {
    std::byte* slot;
    std::uint32_t length;
    std::uint64_t time;
  };

  // A request's way to the server.
  bool accept_message(Side side, std::uint32_t length);
  void report_established();
  void take_excess();
  void on_request(Received message);
  void track(const protocols::Request& request, Received message);
  void join(Transaction& transaction, bool is_fused_with_next);
  void admit_or_throttle(Transaction& first);
  void admit(Transaction& first);
  void admit_in_order(Transaction& first);
  void stage(Transaction& first);
  void on_staged(Transaction& first);
  void stage_waiting();
  void end_wait(Transaction& transaction) const;
  void forward(Transaction& first);
  void forward_in_order(Transaction& ready);
  void send_to_server(Transaction& first);

  // A reply's way to the client.
  void on_reply(std::byte* slot, std::uint32_t length);
  const char* finish(Transaction& transaction, protocols::Bytes reply);
  void confirm_other(Side side, SendOp::Kind kind, std::byte* slot, Transaction* transaction);
  void retire(Transaction& transaction);

  // Messages that the adapter writes itself.
  bool replace(Side from, std::byte* slot, std::uint32_t& length,
               std::span<const std::byte> replacement);
  bool is_answered_on_inspection(Transaction& transaction);
  void answer(Transaction& transaction, std::uint32_t length);
  bool follows_up(std::uint32_t id, std::byte* slot);
  void reply_locally(Side side, std::byte* slot, std::uint32_t length, Transaction* transaction);

  void send_on(Side to, std::byte* slot, std::uint32_t length, Transaction* transaction = nullptr);
  void free_slot(Side side, std::byte* slot);

  void notify(auto function, auto... arguments) {
    report([=, this] { (observer_.*function)(arguments...); });
  }
  void set_group_id(std::uint32_t group) override { notify(&Observer::on_group_id, group); }
  void release_followers() override { notify(&Observer::on_followers_released); }
  void limit_spare_followers(std::uint32_t count) override {
    notify(&Observer::on_spare_followers_limited, count);
  }
  void identify(protocols::Identity identity, const char* denial) override {
    notify(&Observer::on_identified, identity, denial);
  }
  void abandon(std::uint32_t id) override;
  void warn(std::string text) override { notify(&Observer::on_warning, text, false); }
  void warn_once(std::string text) override { notify(&Observer::on_warning, text, true); }

  /// Since Step::drain, new requests are dropped unless they are background ones.
  bool is_draining_ = false;
  /// The observer has yet to hear that the connection has drained.
  bool is_finishing_ = false;
  /// The adapter has answered the client itself, which it may do once.
  bool has_answered_ = false;
  /// The time of the current batch of completions, in microseconds.
  std::uint64_t now_ = 0;
  protocols::Adapter& adapter_;
  Transaction* awaiting_partner_ = nullptr;
  /// It exists only if the shape has max_overtakes.
  std::unique_ptr<ReorderWindow> reorder_window_;
  /// While this equals the number finished, backlog() need not look at every transaction.
  Counter commands_begun_;
  protocols::Shape shape_;
  Transactions transactions_;
  Staging staging_;
  CommandCounters commands_;

  /// Messages that are left unread until fewer than max_requests are outstanding.
  Ring<Received> excess_;
  ThrottleQueue throttled_;
  Observer& observer_;
  /// The inspected request that waits for the server's leg to open.
  Transaction* awaiting_server_ = nullptr;

 protected:
  /// The slots that the next flush is to post. That of a forwarded message does not come here.
  PerSide<Ring<std::byte*>> free_slots_;
};

}  // namespace ibrelay::worker
