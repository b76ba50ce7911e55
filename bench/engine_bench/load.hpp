#pragma once

#include <memory>

#include "engine_bench/options.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::bench {

/// One of the relay's connections, and the traffic that the device brings it.
class Load {
 public:
  virtual ~Load() = default;

  virtual worker::Circuit& circuit() = 0;
  /// Opens its tasks, which have been started. Returns how many commands it has sent.
  virtual std::size_t open() { return circuit().order(worker::Step::open); }
  virtual void start() = 0;
  virtual void stop() = 0;
  /// The messages or commands that have gone all the way.
  [[nodiscard]] virtual std::uint64_t finished() const = 0;
  /// Once stopped and drained: whether the device sent all that it brought, and nothing else.
  [[nodiscard]] virtual bool adds_up() const = 0;
};

/// The defaults of min_window, for slots of the default size, and of min_staging_size.
inline constexpr std::uint32_t default_min_window = 4;
inline constexpr std::uint64_t default_min_staging = std::uint64_t{128} * 1024;

using Ends = worker::PerSide<worker::End>;

/// Takes its QPs to RTS, with no peers.
void make_ready(const worker::Circuit& circuit);

std::unique_ptr<Load> make_message_load(std::uint64_t id, const Ends& ends, const Options& options);
std::unique_ptr<Load> make_tunnel_load(std::uint64_t id, const Ends& ends, const Options& options);
std::unique_ptr<Load> make_datagram_load(std::uint64_t id, const Ends& ends,
                                         const Options& options);
std::unique_ptr<Load> make_storage_load(std::uint64_t id, const Ends& ends, Storage storage,
                                        const Options& options);

}  // namespace ibrelay::bench
