#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/os/descriptor.hpp"

namespace ibrelay::os {

/// A child process. Destroying this object kills the process if it still runs.
class Child {
 public:
  static constexpr int first_inherited = 3;
  static constexpr std::string_view success = "exit status 0";

  /// Runs the open file `program`. The child gets the `inherited` descriptors under the numbers
  /// from first_inherited on.
  Child(const Descriptor& program, std::vector<std::string> arguments,
        std::initializer_list<int> inherited);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// How the child ended, such as "exit status 1". Absent while it runs.
  const std::optional<std::string>& exit_reason();
  /// Kills the child, unless it has ended, and waits until it is gone.
  void kill();

 private:
  void wait(int options);

  pid_t pid_ = 0;
  std::optional<std::string> exit_reason_;
};

/// Returns the path by which this program was started, without resolving symbolic links.
std::string program_path();

std::pair<Descriptor, Descriptor> socket_pair(int type);

}  // namespace ibrelay::os
