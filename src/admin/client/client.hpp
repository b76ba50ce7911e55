#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "admin/protocol/selection.hpp"
#include "admin/protocol/service.hpp"
#include "base/os/clock.hpp"
#include "config/load.hpp"

namespace ibrelay::control {
struct RuntimeLimit;
}

namespace ibrelay::admin {

/// Nothing listens on the admin socket.
class NoRelay : public std::runtime_error {
 public:
  explicit NoRelay(const std::string& text) : std::runtime_error(text) {}
};

struct RunningSettings {
  /// Every setting in effect, as `ibrelay check` prints them.
  std::string yaml;
  /// The configuration path and the flags with which the relay was started.
  config::Source source;
};

/// A reply that combines the replies of all engines.
template <typename Value>
struct Aggregated {
  Value value{};
  /// The pids of the engines that did not reply. They get the request when they run again.
  std::vector<std::uint64_t> unresponsive;
};

/// The open connections that a new limit selects.
struct Limited {
  std::uint64_t held = 0;
  /// Those for which a narrower limit decides.
  std::uint64_t overridden = 0;
};

struct Upgraded {
  std::uint64_t pid = 0;
  std::string version;
  std::uint64_t old_engines = 0;
};

/// A client of the admin socket. A refused request throws, with std::invalid_argument for bad
/// input.
class Client {
 public:
  explicit Client(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] Json call(const Json& request,
                          os::Duration timeout = std::chrono::seconds(120)) const;

  /// Returns a pointer, so that callers need not include the JSON library.
  [[nodiscard]] std::shared_ptr<const Json> status(bool with_connections = true) const;
  [[nodiscard]] RunningSettings settings() const;
  /// Returns why a client would not be served, or nothing if the relay is ready.
  [[nodiscard]] std::optional<std::string> not_ready_reason() const;
  /// Returns the keys that need a restart.
  [[nodiscard]] std::vector<std::string> reload() const;
  /// Returns how many connections are left, as remaining() does.
  [[nodiscard]] Aggregated<std::uint64_t> drain(const Selection& what,
                                                std::optional<os::Duration> deadline) const;
  [[nodiscard]] Aggregated<std::uint64_t> remaining(const Selection& what) const;
  /// Returns whether a wider drain still keeps connections away.
  [[nodiscard]] Aggregated<bool> resume(const Selection& what) const;
  /// Returns whether there is such a connection.
  [[nodiscard]] Aggregated<bool> close(std::uint64_t id) const;
  /// Closes the connections of the selected clients, and returns how many there are.
  [[nodiscard]] Aggregated<std::uint64_t> close(const Selection& what) const;
  [[nodiscard]] Aggregated<Limited> limit(const control::RuntimeLimit& wanted) const;
  /// Clears the limits within the route and the clients of `scope`. Returns whether there were any.
  [[nodiscard]] Aggregated<bool> unlimit(const control::RuntimeLimit& scope) const;
  [[nodiscard]] Upgraded upgrade(std::optional<os::Duration> deadline) const;

 private:
  std::string path_;
};

}  // namespace ibrelay::admin
