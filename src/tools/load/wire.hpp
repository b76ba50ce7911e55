#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>

// What the load generator's two ends say to each other. It is all plain sends, with no private or
// immediate data, so that it crosses any relay.
//
//   client: hello        start, data..., end
//   server:       ready         data...,     end     (or a fault, at any time)
//
// The server's end confirms that everything before the client's end arrived.
namespace ibrelay::load {

enum class Kind : std::uint8_t { hello = 1, ready, start, data, end, fault };

/// The first eight bytes of every message. Only hello and data messages have more.
struct Header {
  Kind kind{};
  /// Holds 56 bits: a data message's sequence number, the count of data messages in an end, or a
  /// Fault.
  std::uint64_t value = 0;
};

constexpr std::size_t header_size = 8;
constexpr std::size_t hello_size = 40;
constexpr std::size_t max_message_size = std::size_t{1} << 30;
constexpr std::uint64_t no_count = std::numeric_limits<std::uint64_t>::max();

/// What one connection carries.
struct Plan {
  std::uint64_t size = header_size;
  /// The most data messages in each direction that is in use.
  std::uint64_t count = no_count;
  /// Makes this connection's content differ from every other's.
  std::uint64_t seed = 0;
  bool to_server = false;
  bool to_client = false;
  /// The client sends one message at a time, and the server answers each.
  bool ping_pong = false;
  bool verify = false;

  bool operator==(const Plan&) const = default;
};

enum class Fault : std::uint8_t { not_understood, no_memory, order, size, content, count };

class FaultError : public std::runtime_error {
 public:
  explicit FaultError(Fault fault);

  [[nodiscard]] Fault fault() const noexcept { return fault_; }

 private:
  Fault fault_;
};

void write_header(std::span<std::byte> message, Header header);
void write_hello(std::span<std::byte> message, const Plan& plan);
/// Fills the whole of `message` if the plan verifies, and otherwise only its header.
void write_data(std::span<std::byte> message, const Plan& plan, std::uint64_t number);

// The readers and checks below throw FaultError.
Header read_header(std::span<const std::byte> message);
Plan read_hello(std::span<const std::byte> message);
void check_data(std::span<const std::byte> message, const Plan& plan, std::uint64_t number);

}  // namespace ibrelay::load
