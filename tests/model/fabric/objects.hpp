#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <span>

#include "fabric/agenda.hpp"
#include "fabric/signal.hpp"
#include "fabric/topology.hpp"

// The state behind each verbs handle.
namespace ibrelay::model {

using Bytes = std::vector<std::byte>;

/// Objects outlive their destruction, so that pending actions and stale handles find them dead.
struct Object {
  virtual ~Object() = default;

  void depend_on(Object& parent) {
    parents.push_back(&parent);
    ++parent.dependents;
  }
  void retire() {
    alive = false;
    for (Object* parent : parents) --parent->dependents;
  }

  const char* kind = "";
  Host* host = nullptr;
  /// The context that it was made from; null for rdma_cm's objects.
  Context* origin = nullptr;
  bool alive = true;
  /// The program must destroy it, so it counts as a leak if it stays.
  bool owned_by_program = true;
  int dependents = 0;
  int unacknowledged_events = 0;
  std::vector<Object*> parents;
};

struct Context : Object, verbs_context {
  struct Event {
    ibv_async_event event;
    Object* subject;
  };

  static Context& of(ibv_context* handle) { return *static_cast<Context*>(verbs_get_ctx(handle)); }
  [[nodiscard]] Device& device() const { return *static_cast<Device*>(context.device); }
  /// Its device was removed, whether or not that has returned.
  [[nodiscard]] bool stale() const { return !device().present || device().index != device_index; }
  void raise(const ibv_async_event& event, Object* subject = nullptr);
  void forget_events_of(const Object& subject);

  int device_index = 0;
  Signal signal;
  std::deque<Event> events;
};

struct ThreadDomain : Object, ibv_td {
  const void* poster = nullptr;
};

struct Pd : Object, ibv_pd {
  /// These are set for a parent domain.
  Pd* protection = nullptr;
  ThreadDomain* thread_domain = nullptr;
};

struct Mr : Object, ibv_mr {
  unsigned access = 0;
  int posted_requests = 0;
};

struct Ah : Object, ibv_ah {
  ibv_ah_attr attributes{};
};

struct Cq;
struct Qp;

struct CompletionChannel : Object, ibv_comp_channel {
  Signal signal;
  std::deque<Cq*> notifications;
};

/// Room in a work queue. A slot is free only when its completion, or a later one, is polled.
struct Slots {
  std::uint32_t capacity = 0;
  std::uint32_t used = 0;
};

struct Cq : Object, ibv_cq {
  enum class Armed : std::uint8_t { no, for_solicited, for_any };
  struct Entry {
    ibv_wc completion;
    Slots* slots;
    std::uint32_t slots_freed;
  };

  void add(const Entry& entry, bool solicited = false);
  void notify();

  std::deque<Entry> entries;
  Armed armed = Armed::no;
  bool overrun = false;
  /// The program has its ring, and so only the pretend card may poll it.
  bool has_ring = false;
  /// The thread that polled it last.
  const void* poller = nullptr;
  Action watcher;
};

/// The local memory of one work request, which belongs to the device until it completes.
class Buffer {
 public:
  enum class Use : std::uint8_t { device_reads, device_writes };

  /// Checks keys and bounds, and that no other request conflicts with this one.
  void claim(const ibv_pd* pd, std::span<const ibv_sge> entries, Use use);
  void release();

  [[nodiscard]] bool valid() const { return valid_; }
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] Bytes read() const;
  [[nodiscard]] bool holds(std::span<const std::byte> bytes) const;
  void write(std::span<const std::byte> bytes) const;

  /// Start and end of each claimed range.
  using Claims = std::multimap<const std::byte*, const std::byte*>;

 private:
  struct Segment {
    std::span<std::byte> bytes;
    Mr* region;
    Claims::iterator claim;
  };

  std::vector<Segment> segments_;
  Use use_ = Use::device_reads;
  bool valid_ = true;
};

/// The bytes that a peer's key and address name, or null if the region does not allow `access`.
std::byte* remote_bytes(const ibv_pd* pd, std::uint32_t key, std::uint64_t address,
                        std::size_t length, unsigned access);

struct SendWork {
  ibv_send_wr request{};
  Buffer buffer;
  /// After a fence, the device takes its memory only when the request's turn comes.
  std::optional<std::vector<ibv_sge>> unclaimed;
  /// What goes out, as it was when posted; or what a read or an atomic brought back.
  Bytes payload;
  ibv_wc_status status = IBV_WC_SUCCESS;
  bool awaits_peer = false;

  void claim(const ibv_pd* pd, std::span<const ibv_sge> entries);
};

struct ReceiveWork {
  std::uint64_t id = 0;
  Buffer buffer;
};

struct ReceiveQueue {
  std::deque<ReceiveWork> posted;
  Slots slots;
  std::uint32_t max_sge = 0;
  /// Senders that got "receiver not ready" and will retry for ever.
  std::vector<Qp*> waiting;
};

/// An XRC domain in the kernel, which several handles may share.
struct XrcDomain {
  const Device* device = nullptr;
  std::optional<std::pair<dev_t, ino_t>> inode;
};

struct Xrcd : Object, ibv_xrcd {
  std::shared_ptr<XrcDomain> domain;
};

struct Srq : Object, ibv_srq {
  ReceiveQueue queue;
  std::uint32_t number = 0;
  /// `domain` and `cq` are set only for XRC.
  const XrcDomain* domain = nullptr;
  Cq* cq = nullptr;
};

struct Qp : Object, ibv_qp {
  [[nodiscard]] ibv_qp_state current_state() const { return attributes.qp_state; }
  [[nodiscard]] Port& port() const { return origin->device().port(attributes.port_num); }
  [[nodiscard]] bool can_receive() const;
  void raise(ibv_event_type type);
  void note_poster() const;

  /// Completes the oldest send, and the oldest receive of `queue`.
  void complete_send(ibv_wc_status status);
  void complete_receive(ReceiveQueue& queue, ibv_cq* cq, ibv_wc completion, bool solicited = false);
  void enter_error();
  void flush_soon();
  /// Gives every buffer back, and tells waiting senders that things have changed.
  void halt();

  /// `attributes.qp_state` is the real state. As with a real handle, `state` is only what the
  /// program last set.
  ibv_qp_attr attributes{};
  /// Each request takes one PSN, whatever its length.
  std::uint32_t requests_delivered = 0;
  std::uint32_t requests_taken = 0;
  std::uint32_t resets = 0;
  std::uint32_t ece_options = 0;
  ThreadDomain* thread_domain = nullptr;
  bool signal_all = false;
  bool blocks_own_multicast = false;
  std::vector<Gid> groups;

  /// An XRC receive QP has no handle of its own. Each handle of it points here to the real one.
  Qp* shared = nullptr;
  const XrcDomain* domain = nullptr;

  ReceiveQueue receives;
  std::deque<SendWork> sends;
  Slots send_slots;
  std::uint32_t unsignalled_sends = 0;
  bool flush_due = false;
  bool has_had_fence = false;

  /// This many sends, from the oldest, have their outcome and await its acknowledgement.
  std::size_t executed = 0;
  bool transmitting = false;
  bool acknowledging = false;
  bool heard_from_peer = false;
  unsigned transmit_timeouts = 0;
  unsigned acknowledge_timeouts = 0;
  unsigned rnr_retries = 0;
  /// While it waits for a receiver: since when, and the time between its tries.
  std::optional<Time> waiting_since;
  Duration rnr_period{};
};

}  // namespace ibrelay::model
