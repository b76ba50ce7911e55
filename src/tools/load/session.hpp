#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "ibrelay/connection.hpp"
#include "tools/load/outcome.hpp"
#include "tools/load/wire.hpp"

namespace ibrelay::load {

using Clock = std::chrono::steady_clock;

/// How often either end tells its caller of progress.
constexpr std::chrono::milliseconds progress_interval(250);

/// How either end drives its connections.
struct Resources {
  /// Sends in flight, and receives posted, on each connection.
  std::uint32_t window = 64;
  /// Whether to sleep when idle, instead of spinning.
  bool sleep = false;
  /// The most memory that the buffers of all connections may take.
  std::uint64_t memory_limit = 0;

  [[nodiscard]] ConnectionOptions connection_options() const;
};

/// The buffers of one end of a connection.
struct Rings {
  Rings() = default;
  Rings(const Plan& plan, bool sends_data, bool receives_data, std::uint32_t window);

  [[nodiscard]] std::uint64_t bytes() const { return (send_stride + receive_stride) * slots; }

  std::size_t send_stride = 0;
  std::size_t receive_stride = 0;
  std::uint32_t slots = 0;
};

/// What both ends of a connection do: keep receives posted, number what they send and check what
/// arrives.
class Session {
 public:
  explicit Session(Connection connection) : connection_(std::move(connection)) {}
  virtual ~Session() = default;

  /// Does a bounded amount of work. Returns whether anything had completed.
  virtual bool turn() = 0;

  /// Closes the connection, and checks and counts whatever had completed before that.
  void drain();

  [[nodiscard]] Connection& connection() { return connection_; }
  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  [[nodiscard]] std::uint64_t received() const { return counts_.messages; }
  [[nodiscard]] const Counts& counts() const { return counts_; }

 protected:
  void open(const Plan& plan, Rings rings);
  /// Takes completions, and gives each message to on_message. Returns whether there were any.
  bool poll();
  virtual void on_message(std::span<const std::byte> message) = 0;
  /// Called for a completed read or atomic operation.
  virtual void on_result(std::uint64_t /*id*/) {}
  /// Whether the connection has closed and every message before that was taken.
  [[nodiscard]] bool has_ended() const { return has_ended_; }

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Counts& tally() { return counts_; }
  [[nodiscard]] bool can_send() const { return connection_.send_room() > 0; }
  void send_hello();
  /// `body` must fit in a cache line with the header.
  void send_header(Header header, std::span<const std::byte> body = {});
  /// Sends while there is room, until sent() reaches `total`.
  void send_data_up_to(std::uint64_t total);

  void take_data(std::span<const std::byte> message);
  void take_end(Header header) const;

  /// Posts a receive for a message that comes before the rings exist.
  void post_first_receive();

 private:
  RegisteredSpan next_send_slot(std::size_t size);
  void post_slot(std::uint64_t slot);

  Connection connection_;
  Plan plan_;
  Rings rings_;
  RegisteredSpan send_ring_;
  RegisteredSpan receive_ring_;
  RegisteredSpan first_receive_;
  std::uint32_t next_slot_ = 0;
  std::uint64_t sent_ = 0;
  Counts counts_;
  bool has_ended_ = false;
};

}  // namespace ibrelay::load
