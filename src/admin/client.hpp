#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "admin/selection.hpp"
#include "admin/service.hpp"
#include "base/os/clock.hpp"
#include "config/load.hpp"

namespace ibrelay::admin {

/// Nothing listens on the admin socket.
class NoRelay : public std::runtime_error {
 public:
  explicit NoRelay(const std::string& text) : std::runtime_error(text) {}
};

struct RunningSettings {
  /// All that is in effect, as `ibrelay check` prints it.
  std::string yaml;
  /// The path and the flags with which it was started.
  config::Source source;
};

/// A reply that is put together from every engine's.
template <typename Value>
struct Gathered {
  Value value{};
  /// The pids of the engines that gave none. They get the request when they run again.
  std::vector<std::uint64_t> unresponsive;
};

struct Upgraded {
  std::uint64_t pid = 0;
  std::string version;
  std::uint64_t old_engines = 0;
};

/// The other end of the admin socket. A refusal throws: std::invalid_argument for bad input.
class Client {
 public:
  explicit Client(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] Json call(const Json& request,
                          os::Duration patience = std::chrono::seconds(120)) const;

  /// A pointer, so that callers need no JSON header.
  [[nodiscard]] std::shared_ptr<const Json> status(bool with_connections = true) const;
  [[nodiscard]] RunningSettings settings() const;
  /// Returns why a client would not be served, or nothing if the relay is ready.
  [[nodiscard]] std::optional<std::string> obstacle() const;
  /// Returns the keys that need a restart.
  [[nodiscard]] std::vector<std::string> reload() const;
  /// Returns how many connections are left, as remaining() does.
  [[nodiscard]] Gathered<std::uint64_t> drain(const Selection& what,
                                              std::optional<os::Duration> deadline) const;
  [[nodiscard]] Gathered<std::uint64_t> remaining(const Selection& what) const;
  /// Returns whether a wider drain still keeps connections away.
  [[nodiscard]] Gathered<bool> resume(const Selection& what) const;
  /// Returns whether there is such a connection.
  [[nodiscard]] Gathered<bool> close(std::uint64_t id) const;
  /// Closes what some clients have. Returns how many connections that is.
  [[nodiscard]] Gathered<std::uint64_t> close(const Selection& what) const;
  [[nodiscard]] Upgraded upgrade(std::optional<os::Duration> deadline) const;

 private:
  std::string path_;
};

}  // namespace ibrelay::admin
