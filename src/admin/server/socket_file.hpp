#pragma once

#include <sys/types.h>

#include <string>

#include "base/os/descriptor.hpp"

namespace ibrelay::admin {

/// A listening Unix socket that only its owner can use, or also its group if that is `ibrelay`. The
/// destructor removes the file.
class SocketFile {
 public:
  /// Replaces a socket that nothing listens on. Throws Error, with EADDRINUSE if something does.
  explicit SocketFile(std::string path);
  SocketFile(SocketFile&&) = default;
  ~SocketFile();

  /// Listens on admin.sock in this user's default folder, or on admin-2.sock and so on if other
  /// relays are running.
  static SocketFile at_default_path();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  std::string path_;
  os::Descriptor socket_;
  ino_t inode_ = 0;
};

/// Returns the socket that a command uses by default: this user's own if it exists, or else the
/// system service's.
std::string find_default_socket();

}  // namespace ibrelay::admin
