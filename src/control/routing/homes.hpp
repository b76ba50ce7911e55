#pragma once

#include <map>
#include <string>

#include "control/routing/route.hpp"
#include "os/helper.hpp"

namespace ibrelay::control {

/// The server on which each client has its state, for routes where that matters. Hashing alone
/// would move clients when a backend is added or renamed. It is kept in a file, so that it outlasts
/// upgrades and restarts: a line for each client, of the listener, the client and the server.
class Homes {
 public:
  /// With an empty `path`, nothing is stored.
  Homes(std::string path, os::Helper& file_helper, log::Log& log);

  /// Null if the client is new, or its server is no longer a backend.
  [[nodiscard]] const Backend* find(const Route& route, const Address& client) const;
  void note(const Route& route, const Address& client, const Backend& backend);

 private:
  using Key = std::pair<std::string, std::string>;

  void store(const std::string& line);

  std::string path_;
  os::Helper& file_helper_;
  log::Log& log_;
  std::map<Key, std::string> servers_;
  bool has_warned_ = false;
};

/// Where this user's relays keep that file.
std::string usual_homes_path();

}  // namespace ibrelay::control
