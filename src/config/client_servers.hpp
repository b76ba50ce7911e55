#pragma once

#include <map>

#include "config/config.hpp"

namespace ibrelay::config {

/// The file `client-servers`, in which release 0.1 recorded each NFS client's server. It is read
/// only to turn it into lists of `clients`. Each line has a listener, a client and a server, and a
/// later line replaces an earlier one.
class ClientServers {
 public:
  /// Reads it from where this user's relay wrote it. Throws BadValue if it is there but unreadable.
  static ClientServers read();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has_clients_of(const Route& route) const {
    return by_listener_.contains(route.listen.to_string());
  }
  [[nodiscard]] std::vector<Subnet> clients_of(const Route& route, const Backend& backend) const;

 private:
  std::string path_;
  /// Each client's server, as ADDRESS:PORT.
  std::map<std::string, std::map<Address, std::string>> by_listener_;
};

}  // namespace ibrelay::config
