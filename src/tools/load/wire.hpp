#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>

// What the load generator's two ends say to each other. It is all plain sends, with no private or
// immediate data, so that it crosses any relay. A plan may add the operations of one_sided.hpp.
//
//   client: hello        start, data..., end
//   server:       ready         data...,     end     (or a fault, at any time)
//
// The server's end confirms that everything before the client's end arrived.
namespace ibrelay::load {

enum class Kind : std::uint8_t { hello = 1, ready, start, data, end, fault };

/// The first eight bytes of every message. Hello and data messages have more, and so has the
/// ready message of a one-sided plan.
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
  /// Each message has a size of its own, which the seed chooses, and `size` is the largest.
  bool varied = false;
  /// An RDMA write and a read precede each message to the server.
  bool one_sided = false;
  /// An atomic operation follows each of those reads.
  bool atomics = false;

  bool operator==(const Plan&) const = default;
};

/// The wr_ids of the send queue's work requests. Any other has 0.
enum RequestId : std::uint64_t { data_id = 1, read_id, atomic_id };

enum class Fault : std::uint8_t {
  not_understood,
  no_memory,
  order,
  size,
  content,
  count,
  write,
  read,
  atomic
};

class FaultError : public std::runtime_error {
 public:
  /// `where` locates the fault, for the end that found it.
  explicit FaultError(Fault fault, const std::string& where = {});

  [[nodiscard]] Fault fault() const noexcept { return fault_; }

 private:
  Fault fault_;
};

/// Says where two ranges of the same size first differ.
std::string describe_difference(std::span<const std::byte> found,
                                std::span<const std::byte> expected);

/// Returns pseudo-random bits that depend only on the arguments, so that both ends choose alike.
std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index);
/// Chooses a size from `least` to `most`, such that each power of two is about equally likely.
std::size_t random_size(std::uint64_t bits, std::size_t least, std::size_t most);
/// The size of the data message with this number.
std::size_t size_of(const Plan& plan, std::uint64_t number);

void write_header(std::span<std::byte> message, Header header);
void write_hello(std::span<std::byte> message, const Plan& plan);
/// Fills the whole of `message` if the plan verifies, and otherwise only its header.
void write_data(std::span<std::byte> message, const Plan& plan, std::uint64_t number);

// The readers and checks below throw FaultError.
Header read_header(std::span<const std::byte> message);
Plan read_hello(std::span<const std::byte> message);
void check_data(std::span<const std::byte> message, const Plan& plan, std::uint64_t number);

}  // namespace ibrelay::load
