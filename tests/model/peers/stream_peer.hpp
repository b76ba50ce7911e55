#pragma once

#include "peers/peer.hpp"

namespace ibrelay::model {

/// Messages whose sizes, kinds, immediate data and bytes all follow from a seed.
struct Stream {
  std::uint64_t seed = 0;
  std::uint32_t count = 0;
  std::uint32_t max_size = 256;
  /// If given, the first messages are plain sends of exactly these sizes.
  std::vector<std::uint32_t> sizes;
};

struct Script {
  enum class Disconnect : std::uint8_t {
    stay,
    /// Disconnect as soon as its own sends have completed.
    after_sending,
    /// As above, but only once it also has the whole incoming stream.
    after_exchange,
  };

  Stream sends;
  Disconnect reason = Disconnect::stay;
  /// How long it stays after its ending has come.
  Duration linger{};
  std::uint32_t depth = 8;
  /// Before its first message, and after each completion.
  Duration first_pause{};
  Duration pause{};
  Duration repost_delay{};
  /// Once it has received `stall_after` messages, it posts no receive for this long.
  Duration stall{};
  std::uint32_t stall_after = 0;
  Manners manners;
};

/// Sends one stream, and checks that what it receives is a prefix of another.
class StreamPeer final : public Peer {
 public:
  StreamPeer(Machine& machine, Script script, Stream expected)
      : Peer(machine, script.manners), script_(std::move(script)), expected_(std::move(expected)) {}

  [[nodiscard]] bool has_everything() const { return received() == expected_.count; }
  /// The longest that any of its sends took to complete.
  [[nodiscard]] Duration slowest_send() const { return slowest_send_; }
  [[nodiscard]] Time last_arrival() const { return last_arrival_; }

 private:
  void start() override;
  Duration on_message(const ibv_wc& completion, std::span<std::byte> bytes) override;
  void send_next();
  void consider_leaving(std::uint32_t arrivals);

  Script script_;
  Stream expected_;
  bool started_ = false;
  Duration slowest_send_{};
  Time last_arrival_{};
  Time stalled_until_{};
};

}  // namespace ibrelay::model
