#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ibrelay/address.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/descriptor.hpp"
#include "ibrelay/endpoint.hpp"
#include "ibrelay/masked.hpp"

namespace ibrelay {

inline constexpr std::chrono::milliseconds forever = std::chrono::milliseconds::max();

struct ConnectionOptions {
  QueueDepths depths;
  /// The limit on each blocking call, except the waits that take their own.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  /// How long a sender waits after an RNR NAK, encoded as for ibv_modify_qp: 12 is 0.64 ms.
  std::uint8_t min_rnr_timer = 12;
};

/// A completed receive.
struct Message {
  std::uint64_t id = 0;
  /// The bytes received, or the bytes written if `is_write`.
  std::size_t size = 0;
  /// Immediate data, in host order.
  std::optional<std::uint32_t> tag;
  /// The message came from write_and_notify, and left the receive's own memory untouched.
  bool is_write = false;
};

namespace detail {

/// An id with an event channel of its own. It is Connection's first base class, so that the id
/// outlives the queues.
struct CmLink {
  EventChannel events;
  CmId cm_id;
};

}  // namespace detail

/// A reliable connection made through rdma_cm. It adds blocking calls to an Endpoint.
///
/// It is constructed before it connects, so that memory can be registered and receives posted
/// first.
class Connection final : private detail::CmLink, public Endpoint {
 public:
  enum class State : std::uint8_t { prepared, requested, opening, open, closed };

  /// Finds the device and the route to `server`. Call connect() next.
  explicit Connection(const Address& server, const ConnectionOptions& options = {});
  Connection(Connection&&) = default;
  Connection& operator=(Connection&& other) noexcept;

  /// Private data holds at most 56 bytes. A refusal throws Error with ECONNREFUSED.
  void connect(std::span<const std::byte> private_data = {});
  /// Answers a Listener's request, with at most 196 bytes, and waits until the connection is open.
  void accept(std::span<const std::byte> private_data = {});
  /// As accept(), but without the wait: state() tells the outcome.
  void start_accept(std::span<const std::byte> private_data = {});
  /// Refuses a Listener's request, with at most 148 bytes.
  void reject(std::span<const std::byte> private_data = {});
  /// Ends the connection, as destruction does. Unfinished work is flushed: wait_for_sends() first.
  void close() noexcept;

  /// The private data of the peer's request, acceptance or rejection, padded with zeros.
  [[nodiscard]] std::span<const std::byte> peer_data() const noexcept { return peer_data_; }
  [[nodiscard]] const CmId& id() const noexcept { return cm_id; }

  /// For an event loop: readable when, after arm(), work has completed or the state has changed.
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }
  /// Calls update() and Endpoint::arm(). Before sleeping, poll both queues and check state().
  void arm();
  /// Handles waiting connection events, such as the peer's disconnect.
  State update();
  /// The state as of the last update().
  [[nodiscard]] State state() const noexcept { return state_; }

  /// The next completed receive, or nothing once the connection has closed and all were taken.
  /// A timeout throws Error with ETIMEDOUT and leaves the connection as it was.
  std::optional<Message> wait_for_message(std::chrono::milliseconds timeout = forever);
  /// Waits until everything posted to the send queue has completed. A failure or a timeout closes
  /// the connection and throws.
  void wait_for_sends() { finish("wait_for_sends"); }

  // Each call below is Endpoint's post of the same name, followed by wait_for_sends().
  void send(RegisteredSpan message);
  void read(RegisteredSpan local, const RemoteMemory& remote);
  void write(RegisteredSpan local, const RemoteMemory& remote);
  void write_and_notify(RegisteredSpan local, const RemoteMemory& remote, std::uint32_t tag);

  // Atomics return the word as it was before. masked.hpp explains the masked ones.
  std::uint64_t fetch_add(const RemoteMemory& word, std::uint64_t addend);
  std::uint64_t compare_swap(const RemoteMemory& word, std::uint64_t expected,
                             std::uint64_t desired);
  std::uint64_t masked_fetch_add(const RemoteMemory& word, std::uint64_t addend,
                                 std::uint64_t boundaries);
  std::uint64_t masked_compare_swap(const RemoteMemory& word, MaskedBits expected,
                                    MaskedBits desired);

 private:
  friend class Listener;

  Connection(detail::CmLink link, const ConnectionOptions& options);

  void take_request(const rdma_conn_param& request, std::vector<std::byte> private_data);
  void require(State state, std::string_view call) const;
  [[nodiscard]] rdma_conn_param parameters(std::span<const std::byte> private_data) const;
  void make_ready() const;
  void handle(const CmEvent& event);
  void wait_until_open(std::string_view call);
  void finish(std::string_view call);
  [[nodiscard]] RegisteredSpan atomic_result();

  ConnectionOptions options_;
  Descriptor epoll_;
  State state_ = State::prepared;
  std::uint8_t reads_served_ = 0;
  std::uint8_t reads_issued_ = 0;
  std::vector<std::byte> peer_data_;
  /// The event that closed the connection, and its status.
  rdma_cm_event_type close_reason_ = RDMA_CM_EVENT_DISCONNECTED;
  int ending_status_ = 0;
  RegisteredSpan atomic_result_;
};

class Listener {
 public:
  /// `options` are those of every connection that it returns. Port 0 picks a free port.
  explicit Listener(const Address& address, const ConnectionOptions& options = {});
  Listener(Listener&&) = default;
  Listener& operator=(Listener&& other) noexcept;

  /// The next request, to accept or reject. A timeout throws Error with ETIMEDOUT. If the queues
  /// cannot be made, that client is refused, the error is thrown, and listening goes on.
  [[nodiscard]] Connection wait_for_request(std::chrono::milliseconds timeout = forever);
  /// As wait_for_request(), but returns nothing unless a request is already waiting.
  [[nodiscard]] std::optional<Connection> poll();

  /// For an event loop: readable when poll() has something to do.
  [[nodiscard]] int descriptor() const noexcept { return link_.events->fd; }
  [[nodiscard]] const CmId& id() const noexcept { return link_.cm_id; }

 private:
  ConnectionOptions options_;
  detail::CmLink link_;
};

}  // namespace ibrelay
