#pragma once

#include <deque>
#include <optional>

#include "fabric/fabric.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/verbs.hpp"
#include "peers/pattern.hpp"

namespace ibrelay::model {

class Machine;

/// How a peer treats its connection, whatever it says over it.
struct Manners {
  enum class Answer : std::uint8_t { accept, reject, ignore };

  /// The private data of its connect, accept or reject.
  Bytes greeting;
  Answer answer = Answer::accept;
  Duration answer_delay{};
  std::uint32_t receives = 4;
  std::uint32_t receive_size = 256;
  /// The longest it takes to notice a completion.
  Duration reaction = 2us;
  /// A code for min_rnr_timer: 1 is 10 us, and 0 is rdma_cm's 655 ms.
  std::uint8_t rnr_timer = 1;
  bool allows_writes = true;
  bool answers_disconnect = true;
  /// A server starts as soon as it has accepted, before it hears that the connection is up.
  bool eager = false;
  /// What a client asks for its path.
  std::uint8_t type_of_service = 0;
  std::uint8_t service_level = 0;
  /// The ECE options in its connect or accept, in mlx5's name. Absent: it offers none.
  std::optional<std::uint32_t> ece_options;
};

/// One end of a reliable connection, as an ordinary rdma_cm program has it.
class Peer {
 public:
  enum class Status : std::uint8_t {
    connecting,
    established,
    rejected,
    unreachable,
    /// The other end disconnected.
    disconnected,
    /// A work request failed, and so it disconnected.
    failed,
    /// By its own choice.
    left,
  };
  enum class Departure : std::uint8_t {
    disconnect,
    /// Its process ends: the kernel destroys its QP and sends one disconnect.
    exit,
    /// Its QP goes, and nothing is ever sent or answered.
    vanish,
  };
  struct CmEvent {
    rdma_cm_event_type type;
    int status;
    rdma_conn_param parameters;
    Bytes private_data;
  };

  Peer(Machine& machine, Manners manners) : machine_(machine), manners_(std::move(manners)) {}
  Peer(const Peer&) = delete;
  virtual ~Peer() = default;

  void dial(const Address& destination, const Address& source = {}, Duration delay = {});
  void leave(Departure how = Departure::disconnect, Duration delay = {});

  [[nodiscard]] Status status() const { return status_; }
  [[nodiscard]] bool is_established() const { return status_ == Status::established; }
  [[nodiscard]] bool has_ended() const { return status_ > Status::established; }
  [[nodiscard]] bool was_established() const { return was_established_; }
  [[nodiscard]] Time ended_at() const { return ended_at_; }
  /// Whether its own disconnect has been answered.
  [[nodiscard]] bool was_answered() const { return answered_; }
  /// The private data of the other end's connect, accept or reject.
  [[nodiscard]] const Bytes& greeting_heard() const { return greeting_heard_; }
  [[nodiscard]] const Address& local_address() const { return local_; }
  [[nodiscard]] const Address& remote_address() const { return remote_; }
  /// The QP at the other end, once that is known.
  [[nodiscard]] std::uint32_t remote_qp_number() const { return remote_qp_number_; }
  /// The same QP, by a pointer that is never reused as its number is. It may have been destroyed.
  [[nodiscard]] ibv_qp* remote_qp() const { return remote_qp_; }
  /// The ECE in the other end's connect or accept. Its vendor is zero if there was none.
  [[nodiscard]] const ibv_ece& ece_heard() const { return ece_heard_; }
  [[nodiscard]] std::uint8_t type_of_service() const { return type_of_service_; }
  /// The first thing it received that was not what had been sent; empty if all was well.
  [[nodiscard]] const std::string& complaint() const { return complaint_; }
  [[nodiscard]] Machine& machine() const { return machine_; }

  /// Messages, not counting reads and writes.
  [[nodiscard]] std::uint32_t posted() const { return posted_; }
  [[nodiscard]] std::uint32_t completed() const { return completed_; }
  [[nodiscard]] std::uint32_t received() const { return received_; }

  // For its Machine.
  void answer(CmId id, const CmEvent& request);
  void on_event(const CmEvent& event);

 protected:
  using Done = std::function<void(const Bytes& bytes)>;

  virtual void start() {}
  /// Returns how long to keep the buffer before posting it again.
  virtual Duration on_message(const ibv_wc& completion, std::span<std::byte> bytes) = 0;

  /// Does nothing once it has ended. `bytes` are sent, or are what a read fills.
  void post(ibv_send_wr request, Bytes bytes, Done done = {});
  /// Runs `action`, unless it has ended by then.
  void later(Duration delay, Action action);
  void complain(std::string text);
  [[nodiscard]] const ProtectionDomain& domain() const { return domain_; }

 private:
  struct Outgoing {
    Bytes bytes;
    MemoryRegion region;
    Done done;
    bool is_message;
  };

  void proceed(const CmEvent& event);
  void note_remote_end();
  void make_queue_pair();
  void ready_queue_pair();
  [[nodiscard]] rdma_conn_param parameters() const;
  void become_established();
  void end(Status status, Departure how);

  void post_receive(std::uint64_t slot);
  /// Returns whether every completion was a success.
  bool drain();

  Machine& machine_;
  Manners manners_;
  Status status_ = Status::connecting;
  bool was_established_ = false;
  bool answered_ = false;
  bool vanished_ = false;
  bool completions_due_ = false;
  Time ended_at_{};
  Bytes greeting_heard_;
  Address local_;
  Address remote_;
  std::uint32_t remote_qp_number_ = 0;
  ibv_qp* remote_qp_ = nullptr;
  ibv_ece ece_heard_{};
  std::uint8_t type_of_service_ = 0;
  std::string complaint_;
  std::uint32_t posted_ = 0;
  std::uint32_t completed_ = 0;
  std::uint32_t received_ = 0;

  CmId id_;
  ProtectionDomain domain_;
  Bytes inbox_;
  MemoryRegion inbox_region_;
  std::deque<Outgoing> outgoing_;
  CompletionQueue queue_;
  QueuePair qp_;
};

}  // namespace ibrelay::model
