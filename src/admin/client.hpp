#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "admin/service.hpp"
#include "os/clock.hpp"

namespace ibrelay::admin {

/// Nothing listens on the admin socket.
class NoRelay : public std::runtime_error {
 public:
  explicit NoRelay(const std::string& text) : std::runtime_error(text) {}
};

/// Empty names stand for all.
struct Selection {
  std::string route;
  std::string backend;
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

  [[nodiscard]] Json call(const Json& request) const;

  /// With its connections. Shared, so that holding it needs no JSON header.
  [[nodiscard]] std::shared_ptr<const Json> status() const;
  /// Returns the keys that need a restart.
  [[nodiscard]] std::vector<std::string> reload() const;
  /// Both return how many connections are left.
  [[nodiscard]] std::uint64_t drain(const Selection& what,
                                    std::optional<os::Duration> deadline) const;
  [[nodiscard]] std::uint64_t remaining(const Selection& what) const;
  /// Returns whether a wider drain still keeps connections away.
  [[nodiscard]] bool resume(const Selection& what) const;
  /// Returns whether there is such a connection.
  [[nodiscard]] bool close(std::uint64_t id) const;
  [[nodiscard]] Upgraded upgrade(std::optional<os::Duration> deadline) const;

 private:
  std::string path_;
};

}  // namespace ibrelay::admin
