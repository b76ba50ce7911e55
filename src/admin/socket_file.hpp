#pragma once

#include <sys/types.h>

#include <string>

#include "base/os/descriptor.hpp"

namespace ibrelay::admin {

/// A listening Unix socket that only its owner and group can use. It removes its file.
class SocketFile {
 public:
  /// Replaces a socket that nothing listens on. Throws Error, with EADDRINUSE if something does.
  explicit SocketFile(std::string path);
  SocketFile(SocketFile&&) = default;
  ~SocketFile();

  /// admin.sock in this user's default folder, or admin-2.sock and so on if other relays run.
  static SocketFile at_default_path();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  std::string path_;
  os::Descriptor socket_;
  ino_t inode_ = 0;
};

/// Where a command looks for a relay: this user's own if there is one, or else the system's.
std::string find_default_socket();

}  // namespace ibrelay::admin
